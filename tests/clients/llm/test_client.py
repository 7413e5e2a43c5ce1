import socket

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from fleetwarden.clients.llm import client as llm
from fleetwarden.clients.llm.client import ModelClient
from fleetwarden.config.settings import LlmSettings
from fleetwarden.errors import AccessDenied, InputError, Unavailable
from fleetwarden.sim.llm.scripts import follower, hostile, impatient
from fleetwarden.sim.llm.server import Raw, history_fault, refuse, say, use
from tests.agent.rig import NotedClock, in_order, serving

KEY = "sk-planted-0123456789"
READY = use(("echo", {"word": "ready"}))


@pytest.mark.parametrize("script", [follower, impatient, hostile(1)])
async def test_check_passes_a_model_that_calls_tools(script):
    async with serving(script, key=KEY, server_key=KEY) as rig:
        await rig.client.ping()
        assert "calls tools" in await rig.client.check()


@pytest.mark.parametrize(
    ("reply", "kind", "fix", "requests"),
    [
        (say("Ready!"), Unavailable, "Turn on tool calling", 2),
        (use(("echo", {})), InputError, "tool-call parser", 1),
        (refuse(404, "The model does not exist"), InputError, "Check llm.model", 1),
        (Raw("<html>Welcome</html>"), Unavailable, "Check llm.base_url", 1),
        (Raw({"choices": "none"}), Unavailable, "Check llm.base_url", 1),
        (Raw("Bad gateway", 502), Unavailable, "Look at its log", 3),
        (refuse(429, "Too many tokens, please wait"), Unavailable, "its limits", 3),
        (refuse(429, "Pay up", code="insufficient_quota"), InputError, "credit", 1),
        (refuse(500, "Failed to parse tool call arguments as JSON"), InputError, "refused the request", 1),
        (refuse(400, f"{KEY} has no access"), InputError, r"\[key\] has no access", 1),
        (refuse(400, "max_tokens and tool_choice are wrong"), InputError, "refused the request", 2),
    ],
)
async def test_a_failure_names_its_fix_after_a_bounded_number_of_requests(reply, kind, fix, requests):
    async with serving(in_order(reply), key=KEY) as rig:
        with pytest.raises(kind, match=fix):
            await rig.client.check()
    assert len(rig.server.requests) == requests


@pytest.mark.parametrize("method", ["ping", "check"])
async def test_a_wrong_key_is_named_and_never_shown(method):
    async with serving(follower, key=KEY, server_key="another") as rig:
        with pytest.raises(AccessDenied, match="OPENAI_API_KEY") as caught:
            await getattr(rig.client, method)()
    assert "sk-" not in str(caught.value) and caught.value.__suppress_context__


def test_a_key_that_cannot_be_a_header_is_refused():
    with pytest.raises(InputError, match="Copy the key again"):
        ModelClient(LlmSettings(base_url="http://127.0.0.1/v1", model="m"), f"“{KEY}”", NotedClock())


async def test_ping_does_not_mind_a_server_without_a_list_of_models():
    async with serving(follower) as rig:
        settings = LlmSettings(base_url=rig.settings.base_url + "/other", model="m")
        client = ModelClient(settings, None, rig.clock)
        await client.ping()
        with pytest.raises(InputError, match="404"):
            await client.check()
        await client.aclose()


@pytest.mark.parametrize("method", ["ping", "check"])
async def test_a_server_that_is_down_is_named(method):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unused.getsockname()[1]}/v1"
        client = ModelClient(LlmSettings(base_url=url, model="m"), None, NotedClock())
        with pytest.raises(Unavailable, match=f"{url} cannot be reached"):
            await getattr(client, method)()
        await client.aclose()


async def test_a_server_that_hangs_is_given_up_on():
    async with serving(follower, delay=60, timeout="0.2s") as rig:
        with pytest.raises(Unavailable, match=r"raise llm\.timeout"):
            await rig.client.check()


async def test_retry_after_is_honoured_up_to_a_limit():
    busy = [Raw({"error": "busy"}, 429, {"Retry-After": seconds}) for seconds in ("4", "3600")]
    async with serving(in_order(*busy, READY)) as rig:
        await rig.client.check()
    assert rig.clock.waits == [4, 10]


async def test_each_request_is_a_span_with_token_counts_and_no_content(monkeypatch):
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(llm, "_tracer", provider.get_tracer("test"))
    async with serving(in_order(refuse(503, f"ready {KEY}"), READY), key=KEY) as rig:
        await rig.client.check()
    failed, passed, *_ = exporter.get_finished_spans()
    assert failed.attributes["error.type"] == "503" and not failed.status.is_ok
    assert passed.name == "chat scripted" and passed.attributes["gen_ai.operation.name"] == "chat"
    assert (
        passed.attributes["gen_ai.usage.input_tokens"] > passed.attributes["gen_ai.usage.output_tokens"] > 0
    )
    assert not any(word in span.to_json() for span in (failed, passed) for word in ("ready", KEY))


@pytest.mark.parametrize(
    ("later", "fault"),
    [
        ([{"role": "system", "content": "late"}], "at the beginning"),
        ([{"role": "tool", "tool_call_id": "x", "content": "orphan"}], "must be a response"),
        ([READY], "must be followed"),
        ([READY, {"role": "user", "content": "next"}], "must be followed"),
        ([use(("echo", ""))], "Failed to parse"),
        ([say("")], "must have content"),
    ],
)
def test_the_scripted_server_refuses_what_real_ones_refuse(later, fault):
    assert fault in history_fault([{"role": "user", "content": "hello"}, *later])
