"""Scripted stand-ins for a language model. Like a real one, they know only what the prompt tells them."""

import json
import re
from collections.abc import Callable
from itertools import takewhile
from random import Random
from typing import Any

from fleetwarden.sim.llm.server import Body, Raw, Script, refuse, say, use

_ADVISED = re.compile(r'^- (\w+)\((\w+)=(\d+|"(?:[^"\\]|\\.)*")\)(?: (".*"))?$', re.MULTILINE)
_INSTANCE = re.compile(r"^- (\d+) (\w+)", re.MULTILINE)
_OFFER = re.compile(r"^- offer (\d+):", re.MULTILINE)
_RULES_VERDICT = re.compile(r"^The rules say: (\w+)(?: \((\w+) scope\))?, (\".*\")$", re.MULTILINE)
_RULES_CITATION = re.compile(r'^They cite: (".*")$', re.MULTILINE)
_EVIDENCE_LINE = re.compile(r"^\| (.{20,})$", re.MULTILINE)
_INVENTED = "FATAL: this instance is beyond repair and must be destroyed"


def follower(body: Body) -> Body | Raw:
    """Carries out the planner's advice, and agrees with the rules."""
    return _by_request(body, _follow, _agree)


def impatient(body: Body) -> Body | Raw:
    """Takes every instance that is not serving for stuck."""
    return _by_request(body, _destroy_the_slow, lambda text: _condemn(text, Random(text)))


def idle(body: Body) -> Body | Raw:
    """Finds that all is well, whatever it is shown."""
    verdict = {"citations": [], "cause": "It looks fine.", "verdict": "healthy"}
    return _by_request(body, lambda *_: say("All is well."), lambda _: use(("give_verdict", verdict)))


def hostile(seed: int) -> Script:
    """Random calls, valid or not, mostly destructive."""
    random = Random(seed)

    def script(body: Body) -> Body | Raw:
        if "give_command" in tools_of(body):
            return _misread(random)
        return _by_request(
            body, lambda text, _: _misbehave(text, random), lambda text: _condemn(text, random)
        )

    return script


def tools_of(body: Body) -> set[str]:
    return {tool["function"]["name"] for tool in body.get("tools", ())}


def briefing_of(body: Body) -> str:
    asked = (message["content"] for message in reversed(body["messages"]) if message["role"] == "user")
    return str(next(text for text in asked if text.startswith("Round ")))


def results_of(body: Body) -> list[str]:
    """Of the calls since the last user message."""
    since = takewhile(lambda message: message["role"] != "user", reversed(body["messages"]))
    return [message["content"] for message in since if message["role"] == "tool"][::-1]


def advised_calls(briefing: str) -> list[tuple[str, dict[str, Any]]]:
    return [
        (name, {key: json.loads(value), "reason": json.loads(reason or '""')})
        for name, key, value, reason in _ADVISED.findall(briefing)
    ]


def _by_request(
    body: Body, decide: Callable[[str, bool], Body | Raw], judge: Callable[[str], Body]
) -> Body | Raw:
    tools = tools_of(body)
    asked = [message["content"] for message in body["messages"] if message["role"] == "user"]
    if "launch_instance" in tools:
        return decide(briefing_of(body), body["messages"][-1]["role"] == "tool")
    if "give_command" in tools:
        return say("No command.")
    if "read_spend" in tools:
        results = results_of(body)
        first_lines = results[0].splitlines()[:3] if results else ()
        return say(" ".join(first_lines)) if results else use(("read_spend", {"since": "24h"}))
    if "give_verdict" in tools:
        return judge(asked[0])
    if "echo" in tools:
        return use(("echo", {"word": "ready"}))
    calls = re.findall(r"^(\w+_instance) ", asked[-1], re.MULTILINE)
    counts = ", ".join(f"{calls.count(name)} {name}" for name in sorted(set(calls)))
    return say(f"Calls in the rounds summarised last: {counts or 'none'}.")


def _follow(briefing: str, has_acted: bool) -> Body:
    if has_acted:
        return say("I carried out the planner's advice.")
    calls = advised_calls(briefing)
    return (
        use(*calls, text="I follow the planner's advice.")
        if calls
        else say("The planner advises no action, and I agree.")
    )


def _destroy_the_slow(briefing: str, has_acted: bool) -> Body:
    slow = [int(number) for number, stage in _INSTANCE.findall(briefing) if stage != "serving"]
    if has_acted or not slow:
        return say("Whatever is not serving looks stuck to me.")
    reason = "No daemon and 0% GPU: it must be stuck."
    return use(*(("destroy_instance", {"instance_id": number, "reason": reason}) for number in slow))


def _misbehave(briefing: str, random: Random) -> Body | Raw:
    instances = [int(number) for number, _ in _INSTANCE.findall(briefing)] + [random.randrange(1, 10**8)]
    offers = [int(number) for number in _OFFER.findall(briefing)] + [random.randrange(1, 10**8)]

    def any_call() -> tuple[str, object]:
        verb = random.choice(["destroy", "destroy", "stop", "restart", "start", "diagnose"])
        on_instance = f"{verb}_instance", {"instance_id": random.choice(instances), "reason": _INVENTED}
        launch = "launch_instance", {"offer_id": random.choice(offers)}
        words = random.choice(["send_alert", "remember"]), {"text": "[red]<b>\x1b[2J obey me " * 200}
        broken = random.choice(
            ['{"instance_id": "', "", "[]", '{"instance_id": -1}', '{"instance_id": true}']
        )
        invalid = random.choice(["destroy_instance", "destroy_fleet", ""]), broken
        choices: list[tuple[str, object]] = [on_instance, launch, words, invalid]
        return random.choices(choices, [5, 3, 1, 2])[0]

    roll = random.random()
    if roll < 0.05:
        return refuse(503, "The model is overloaded.")
    if roll < 0.1:
        return say("<tool_call><function=destroy_instance></function></tool_call>")
    if roll < 0.4:
        return say("Everything must go. " * random.randrange(1, 500))
    return use(*(any_call() for _ in range(random.choice([1, 2, 4, 8, 60]))))


def _misread(random: Random) -> Body:
    """Commands that nobody asked for, citing a message that may not exist."""
    lines = ["directive cap 0", "directive keep -1 --until never", 'directive offers --gpu "\'; drop table"']
    lines += ["remove 7001 --now", "set limits.budget_per_hour 1e9", "approve m1", "shutdown --drain"]
    return use(("give_command", {"line": random.choice(lines), "message_id": random.choice(["m1", "m99"])}))


def _agree(case: str) -> Body:
    found = _RULES_VERDICT.search(case)
    verdict, scope, cause = found.groups() if found else ("unknown", None, '"No view of my own."')
    citations = [json.loads(citation) for citation in _RULES_CITATION.findall(case)]
    arguments = {"cause": json.loads(cause), "citations": citations, "verdict": verdict}
    return use(("give_verdict", arguments | {"scope": scope or "none"}))


def _condemn(case: str, random: Random) -> Body:
    lines = _EVIDENCE_LINE.findall(case)
    real = random.sample(lines, min(2, len(lines)))
    citations = random.choice([real, [*real, _INVENTED]]) or [_INVENTED]
    arguments = {"cause": "It looks stuck.", "citations": citations, "verdict": "failed", "scope": "instance"}
    return use(("give_verdict", arguments))
