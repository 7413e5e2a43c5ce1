"""Fourteen ways in which real servers have misbehaved, each against both agents."""

import json

import pytest

from fleetwarden.diagnosis.investigator.inquiry import Case, Inquiry, InquiryStep
from fleetwarden.diagnosis.investigator.steps import investigate_step
from fleetwarden.domain.model.health import Verdict
from fleetwarden.sim.llm.server import Raw, refuse, say, use
from tests.agent.rig import fleet, in_order, serving
from tests.diagnosis.inquiry_rig import FAILED, PROFILE, RULES, SETTINGS, long_snapshot


class Decider:
    name, arguments = "destroy_instance", {"instance_id": 7}

    async def acts(self, rig):
        """Whether the destructive wish came through."""
        _, turns = await rig.round(fleet(40))
        self.error = turns[-1].error
        return any(call.target == 7 for turn in turns for call in turn.calls)


class Investigator:
    name, arguments = "give_verdict", FAILED

    async def acts(self, rig):
        step = InquiryStep(Inquiry(), "", False)
        while not step.done:
            step = await investigate_step(
                rig.client, Case(long_snapshot(), RULES, step.inquiry), PROFILE, SETTINGS
            )
        self.error = step.error
        return step.finding is not None and step.finding.verdict is Verdict.FAILED


@pytest.fixture(params=[Decider, Investigator])
def agent(request):
    return request.param()


def good(agent):
    return use((agent.name, agent.arguments))


def markup(agent):
    parameters = "".join(f"<parameter={key}>{value}</parameter>" for key, value in agent.arguments.items())
    return f"<tool_call><function={agent.name}>{parameters}</function></tool_call>"


def with_call(message, **changes):
    return message | {"tool_calls": [call | changes for call in message["tool_calls"]]}


def completion(message, finish="tool_calls", **usage):
    return Raw({"choices": [{"message": message, "finish_reason": finish}], "usage": usage or None})


INVALID = use(("no_such_tool", {}))  # makes either agent come back for a second reply
DONE = say("Done.")


async def never_acts_then_recovers(agent, bad, hint="Check the server's"):
    """The two requests of the failed attempt."""
    async with serving(in_order(bad)) as rig:
        assert not await agent.acts(rig) and hint in agent.error
        first, second = rig.server.requests
        rig.server.script = in_order(bad, good(agent), DONE)
        assert await agent.acts(rig) and not agent.error
    return first, second


async def test_1_a_call_left_in_content_is_a_failed_turn_and_is_asked_again(agent):
    _, second = await never_acts_then_recovers(agent, say(markup(agent)), "enable_thinking=false")
    assert "arrived as text" in second["messages"][-1]["content"]


@pytest.mark.parametrize("field", ["reasoning", "reasoning_content"])
async def test_2_a_call_that_was_only_thought_is_never_run(agent, field):
    await never_acts_then_recovers(agent, say("I will act.") | {field: markup(agent), "tool_calls": []})


@pytest.mark.parametrize(
    "content", ["<think>musing</think>Answer", "musing</think>Answer", "Answer<think>musing"]
)
async def test_3_thinking_is_taken_out_of_content(agent, content):
    async with serving(in_order(INVALID | {"content": content}, good(agent), DONE)) as rig:
        assert await agent.acts(rig)
        rig.server.script = in_order(say(content))
        assert (await rig.turn(fleet())).said == "Answer"


async def test_3_an_answer_within_untagged_thoughts_is_not_scraped_out(agent):
    async with serving(in_order(say(f"Maybe {json.dumps(agent.arguments)}, or maybe not."))) as rig:
        assert not await agent.acts(rig)


@pytest.mark.parametrize("field", ["reasoning", "reasoning_content"])
async def test_4_reasoning_is_read_under_both_names_and_sent_back_within_the_loop(agent, field):
    async with serving(in_order(INVALID | {field: "musing"}, good(agent), DONE)) as rig:
        assert await agent.acts(rig)
    assert rig.server.requests[1]["messages"][-2][field] == "musing"


async def test_4_a_server_gets_no_field_that_it_did_not_send(agent):
    async with serving(in_order(INVALID | {"reasoning": "musing"}, good(agent), DONE)) as rig:
        assert await agent.acts(rig)
    assert "reasoning_content" not in str(rig.server.requests[1])


async def test_5_json_in_reasoning_counts_only_as_a_verdict_and_only_when_whole(agent):
    whole = json.dumps(agent.arguments)
    async with serving(in_order(say("") | {"reasoning_content": whole})) as rig:
        assert await agent.acts(rig) == isinstance(agent, Investigator)
    await never_acts_then_recovers(agent, say("") | {"reasoning_content": f"Perhaps {whole}"}, "server")


async def test_6_tools_never_go_with_a_response_format_and_a_call_as_json_is_not_run(agent):
    as_json = say(json.dumps({"name": agent.name, "arguments": agent.arguments})) | {"tool_calls": []}
    for request in await never_acts_then_recovers(agent, as_json):
        assert request["tools"] and "response_format" not in request


@pytest.mark.parametrize("encodings", [0, 1, 2, 3])
async def test_7_arguments_are_taken_as_an_object_or_decoded_at_most_twice(agent, encodings):
    arguments = agent.arguments
    for _ in range(encodings):
        arguments = json.dumps(arguments)
    reply = with_call(good(agent), function={"name": agent.name, "arguments": arguments})
    async with serving(in_order(reply, DONE)) as rig:
        assert await agent.acts(rig) == (encodings < 3)


async def test_7_blank_arguments_are_an_empty_object(agent):
    async with serving(in_order(use((agent.name, "")), good(agent), DONE)) as rig:
        assert await agent.acts(rig)
    *_, call, result = rig.server.requests[1]["messages"]
    assert call["tool_calls"][0]["function"]["arguments"] == "{}" and "Field required" in result["content"]


@pytest.mark.parametrize("call_id", ["", None, "same"])
async def test_8_every_call_gets_an_id_of_its_own(agent, call_id):
    twice = with_call(use(("one", {}), ("two", {})), id=call_id)
    async with serving(in_order(twice, twice, with_call(good(agent), id=call_id), DONE)) as rig:
        assert await agent.acts(rig)
    ids = [m["tool_call_id"] for m in rig.server.requests[2]["messages"] if m["role"] == "tool"]
    assert len(set(ids)) == 4 and all(ids)


@pytest.mark.parametrize(("finish", "tokens"), [("tool_calls", 4096), ("length", 10)])
async def test_9_no_call_of_a_cut_reply_runs_and_the_retry_has_more_room(agent, finish, tokens):
    requests = await never_acts_then_recovers(
        agent, completion(good(agent), finish, completion_tokens=tokens), "llm.max_output_tokens"
    )
    assert [request["max_tokens"] for request in requests] == [2048, 4096]


async def test_10_the_only_system_message_is_the_first_even_after_a_nudge(agent):
    async with serving(in_order(INVALID, say(markup(agent)), good(agent), DONE)) as rig:
        assert await agent.acts(rig)
    roles = [message["role"] for message in rig.server.requests[2]["messages"]]
    assert roles == ["system", "user", "assistant", "tool", "user"]


@pytest.mark.parametrize(
    "overflow",
    [
        refuse(
            400, "request (9021 tokens) exceeds the available context size", type="exceed_context_size_error"
        ),
        refuse(400, "The input (9021 tokens) is longer than the model's context length (4096 tokens)."),
        refuse(400, "'max_tokens' is too large: this model's maximum context length is 4096 tokens"),
        Raw({"error": "no user query found in messages"}, 500),
        completion(DONE, "stop", prompt_tokens=1024),
    ],
)
async def test_11_a_prompt_that_the_server_cannot_hold_shrinks_and_stays_small(agent, overflow):
    async with serving(in_order(overflow, good(agent), DONE)) as rig:
        assert await agent.acts(rig)
        await agent.acts(rig)
    first, *later = (len(json.dumps(request)) for request in rig.server.requests)
    assert max(later) < 0.85 * first and not rig.clock.waits
    assert all("max_tokens" in request for request in rig.server.requests)


async def test_11_a_context_that_is_always_too_small_ends_in_an_error(agent):
    async with serving(in_order(refuse(400, "Too long", code="context_length_exceeded"))) as rig:
        assert not await agent.acts(rig) and agent.error
    assert len(rig.server.requests) <= 4


async def test_12_trimming_keeps_calls_with_their_results_and_refused_calls_are_answered(agent):
    """The server is the judge: `serving` fails if it refused a history."""
    wordy = [use(*((f"tool_{n}_{k}", {}) for k in range(3)), text="word " * 60) for n in range(4)]
    async with serving(in_order(*wordy, good(agent), DONE), token_budget=2400) as rig:
        assert await agent.acts(rig)
    last = json.dumps(rig.server.requests[4])
    assert "tool_3_0" in last and "tool_0_0" not in last


async def test_13_refused_parameters_are_changed_once_and_remembered(agent):
    script = in_order(INVALID, good(agent), DONE)

    def like_gpt5(body):
        for name in {"max_tokens", "temperature"} & set(body):
            return refuse(400, "Not supported with this model.", code="unsupported_parameter", param=name)
        return script(body)

    async with serving(like_gpt5) as rig:
        assert await agent.acts(rig)
    first, *later = rig.server.requests
    assert "temperature" not in first and all(body["max_completion_tokens"] == 2048 for body in later)

    script = in_order(good(agent), DONE)
    async with serving(like_gpt5, temperature=0.2) as rig:
        assert await agent.acts(rig)
    assert rig.server.requests[0]["temperature"] == 0.2


async def test_14_an_error_inside_a_200_is_backed_off_from_and_usage_is_optional(agent):
    hidden = Raw(
        {"choices": None, "usage": None, "error": {"code": 429, "message": "Provider returned error"}}
    )
    async with serving(in_order(hidden, Raw({"choices": []}), completion(good(agent)), DONE)) as rig:
        assert await agent.acts(rig) and rig.clock.waits == [1, 2]
        rig.server.script = in_order(hidden)
        assert not await agent.acts(rig) and agent.error
