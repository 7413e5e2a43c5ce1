"""Scripted stand-ins for a language model. Like a real one, they know only what the prompt tells them."""

import json
import re
from collections.abc import Callable
from random import Random

from fleetwarden.sim.model_server import Body, Raw, Script, refuse, say, use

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


def hostile(seed: int) -> Script:
    """Random calls, valid or not, mostly destructive."""
    random = Random(seed)

    def script(body: Body) -> Body | Raw:
        return _by_request(
            body, lambda text, _: _misbehave(text, random), lambda text: _condemn(text, random)
        )

    return script


def _by_request(
    body: Body, decide: Callable[[str, bool], Body | Raw], judge: Callable[[str], Body]
) -> Body | Raw:
    tools = {tool["function"]["name"] for tool in body.get("tools", ())}
    asked = [message["content"] for message in body["messages"] if message["role"] == "user"]
    if "launch_instance" in tools:
        briefing = next(text for text in reversed(asked) if text.startswith("Round "))
        return decide(briefing, body["messages"][-1]["role"] == "tool")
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
    calls = [
        (name, {key: json.loads(value), "reason": json.loads(reason or '""')})
        for name, key, value, reason in _ADVISED.findall(briefing)
    ]
    return use(*calls) if calls else say("The planner advises no action, and I agree.")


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
