"""What hosted models demand, in mocks written from their guides and from reported replies."""

import asyncio
import json
from contextlib import aclosing

import pytest
from aiohttp import web

from fleetwarden.clients.llm.client import ModelClient
from fleetwarden.config.settings import DiagnosisSettings, LlmSettings
from fleetwarden.domain.model.conversation import MOST_VERBATIM
from fleetwarden.errors import InputError
from fleetwarden.sim.llm.scripts import follower
from fleetwarden.sim.llm.server import Raw, refuse, say, use
from fleetwarden.sim.loopback import LoopbackServer
from tests.agent.rig import GROW, NotedClock, Rig, fleet, in_order, serving, tokens_sent
from tests.diagnosis.inquiry_rig import FAILED, PROFILE, RULES, investigate, long_snapshot

# What each vendor adds to a message or to its first call, and wants back.
VENDORS = {
    "deepseek": lambda reply, token: reply.update(reasoning_content=f"I think {token}"),
    "openrouter": lambda reply, token: reply.update(
        reasoning="Hm.", reasoning_details=[{"type": "reasoning.encrypted", "data": token, "index": 0}]
    ),
    "gemini": lambda reply, token: reply["tool_calls"][0].update(
        extra_content={"google": {"thought_signature": token}}
    ),
    "minimax": lambda reply, token: reply.update(content=f"<think>{token}</think>"),
}


class Strict:
    """Refuses any assistant's message, of any round, that is not exactly as it sent it."""

    def __init__(self, script, vendor, size=600):
        self.script, self.add, self.size = script, VENDORS[vendor], size
        self.sent, self.returned = [], 0

    def __call__(self, body):
        for message in (each for each in body["messages"] if each["role"] == "assistant"):
            self.returned += 1
            if message not in self.sent:
                return refuse(
                    400, "The `reasoning_content` in the thinking mode must be passed back to the API."
                )
        reply = json.loads(json.dumps(self.script(body)))
        if reply.get("tool_calls"):
            self.add(reply, f"{len(self.sent)}+/<|x|>=".ljust(self.size, "A"))
        self.sent.append(reply)
        return reply


def diagnosing(times):
    calls = (use(("diagnose_instance", {"instance_id": n + 1})) for n in range(times))
    return in_order(*calls, say("Done."))


@pytest.mark.parametrize("vendor", VENDORS)
async def test_each_message_goes_back_as_it_came_over_several_rounds(vendor):
    async with serving(server := Strict(follower, vendor, size=14_000)) as rig:
        await rig.client.check()
        state = fleet()
        for answer in (True, False, True):  # the second round is cut short
            state, turns = await rig.round(state, GROW, answer=answer)
            assert not any(turn.error for turn in turns)
    assert server.returned == 4 and "launch_instance" in rig.sent, "earlier rounds are shown as text"
    assert not any(message.verbatim for message in state.conversation.messages)


@pytest.mark.parametrize("vendor", VENDORS)
async def test_the_sub_agent_sends_each_step_back(vendor, tmp_path):
    searches = (use(*[("search_code", {"text": f"word {n} {k}"}) for k in range(5)]) for n in range(3))
    async with serving(server := Strict(in_order(*searches, use(("give_verdict", FAILED))), vendor)) as rig:
        settings = DiagnosisSettings(source_dirs=[tmp_path])
        assert await investigate(rig.client, long_snapshot(), PROFILE, RULES, settings)
    assert server.returned >= 3 and len(rig.server.requests) == 4


@pytest.mark.parametrize("size", [30_000, 1_000_000])
async def test_a_message_too_large_to_keep_is_left_out_and_never_sent_in_part(size):
    async with serving(Strict(diagnosing(6), "gemini", size)) as rig:
        state, turns = await rig.round(fleet())
    assert [turn.error for turn in turns] == [None] * 6 and len(repr(state)) < 2 * MOST_VERBATIM


async def test_the_whole_error_is_shown_and_read():
    def wrapped(raw):
        metadata = {"raw": json.dumps({"error": {"message": raw}}), "provider_name": "Azure"}
        return Raw({"error": {"message": "Provider returned error", "code": 400, "metadata": metadata}}, 400)

    async with serving(in_order(wrapped("Tool schemas may not be empty"))) as rig:
        with pytest.raises(InputError, match="Tool schemas may not be empty"):
            await rig.client.check()
        rig.server.script = in_order(wrapped("The maximum context length is 4096"), say("Done."))
        assert not (await rig.turn(fleet(40))).error and rig.client.budget < 6000


async def test_a_refusal_that_only_mentions_a_parameter_teaches_nothing():
    refusal = refuse(400, "temperature is fine, but this account is closed")
    async with serving(in_order(refusal, refusal, say("Done.")), temperature=0.2) as rig:
        assert (await rig.turn(fleet())).error and not (await rig.turn(fleet())).error
    assert ["temperature" in body for body in rig.server.requests] == [True, False, True]


async def test_extra_body_goes_into_every_request():
    extra = {"chat_template_kwargs": {"enable_thinking": False}, "timeout": 5}
    async with serving(follower, extra_body=extra) as rig:
        await rig.round(fleet(), GROW)
    assert [extra.items() <= body.items() for body in rig.server.requests] == [True, True]
    assert "extra_body" not in rig.server.requests[0]


@pytest.mark.parametrize(
    ("later", "fault"),
    [([refuse(400, "No role tool")], "No role tool"), ([say("Done."), say("Ready!")], "answered in words")],
)
async def test_check_fails_a_server_that_fails_a_later_turn_or_round(later, fault):
    async with serving(in_order(use(("echo", {"word": "ready"})), *later)) as rig:
        with pytest.raises(InputError, match=fault):
            await rig.client.check()


class ResponsesOnly(LoopbackServer):
    """Takes tools only on /v1/responses, stores nothing, and wants each call back with its reasoning."""

    def __init__(self, script):
        super().__init__(
            [web.post("/v1/chat/completions", self._chat), web.post("/v1/responses", self._respond)]
        )
        self.script, self.bodies, self.chats, self.outputs = script, [], 0, {}

    async def _chat(self, request):
        self.chats += 1
        words = "Function tools are not supported for gpt-6-astra in /v1/chat/completions. Use /v1/responses."
        return web.json_response({"error": {"message": words, "param": "tools"}}, status=400)

    async def _respond(self, request):
        self.bodies.append(body := await request.json())
        items, messages = body["input"], []
        assert body["store"] is False and not {"max_tokens", "messages", "reasoning_effort"} & body.keys()
        for item in items:
            if item.get("type") == "function_call_output":
                assert all(each in items for each in self.outputs[item["call_id"]])
                messages.append({"role": "tool", "content": item["output"]})
            elif "type" not in item:
                messages.append(item)
        reply = self.script({"messages": messages, "tools": [{"function": tool} for tool in body["tools"]]})
        output = [
            {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": f"x{len(self.bodies)}"}
        ]
        text = [{"type": "output_text", "text": reply["content"], "annotations": []}]
        output += [{"type": "message", "id": "msg_1", "role": "assistant", "content": text}]
        for call in reply.get("tool_calls", ()):
            output.append({"type": "function_call", "id": "fc_1", "call_id": call["id"], **call["function"]})
            self.outputs[call["id"]] = output
        usage, status = {"input_tokens": 7, "output_tokens": 300}, reply.get("status", "completed")
        return web.json_response({"status": status, "error": None, "output": output, "usage": usage})


@pytest.fixture
async def responses():
    clients = []

    def rig(**settings):
        llm = LlmSettings(base_url=f"{server.url}/v1", model="gpt-6-astra", **settings)
        clients.append(ModelClient(llm, None, NotedClock()))
        return Rig(server, clients[-1], llm, None)

    async with aclosing(ResponsesOnly(follower)) as server:
        await server.start()
        yield rig
        await asyncio.gather(*(client.aclose() for client in clients))


@pytest.mark.parametrize(("api", "chats"), [(None, 1), ("responses", 0)])
async def test_a_model_that_needs_the_responses_api_gets_it(responses, api, chats):
    rig = responses(api=api, extra_body={"reasoning_effort": "low"})
    assert "through the Responses API" in await rig.client.check()
    _, turns = await rig.round(fleet(), GROW)
    assert [(turn.error, len(turn.calls), turn.completion_tokens) for turn in turns] == [
        (None, 2, 300),
        (None, 0, 300),
    ]
    assert await investigate(rig.client, long_snapshot(), PROFILE, RULES, DiagnosisSettings())
    assert rig.server.chats == chats and rig.server.bodies[-1]["reasoning"] == {"effort": "low"}


async def test_an_api_that_is_set_is_kept_and_an_incomplete_response_runs_nothing(responses):
    with pytest.raises(InputError, match="Use /v1/responses"):
        await responses(api="chat").client.check()
    rig = responses()
    rig.server.script = lambda body: follower(body) | {"status": "incomplete"}
    assert "cut off" in (await rig.turn(fleet(), GROW)).error


async def test_an_answer_without_its_call_goes_back_as_a_call():
    def script(body):
        return say('{"word": "ready"}') if len(bodies) == 1 else follower(body)

    async with serving(script) as rig:
        bodies = rig.server.requests
        assert "calls tools" in await rig.client.check()


async def test_thoughts_that_a_server_does_not_count_again_are_no_sign_of_a_cut_prompt():
    replies = diagnosing(3)

    def script(body):
        usage = {"prompt_tokens": tokens_sent(body) // 2, "completion_tokens": 2000}
        return Raw({"choices": [{"message": replies(body)}], "usage": usage})

    async with serving(script) as rig:
        before = rig.client.budget
        await rig.round(fleet())
        assert rig.client.budget == before
