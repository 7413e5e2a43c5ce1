"""Evidence for the sub-agent's tests."""

from functools import cache, partial
from itertools import islice, product

from fleetwarden.config.settings import DiagnosisSettings
from fleetwarden.diagnosis.collect.questions import answer_from
from fleetwarden.diagnosis.investigator.inquiry import Case
from fleetwarden.diagnosis.investigator.steps import inquire
from fleetwarden.diagnosis.snapshot import Snapshot
from fleetwarden.domain.model.health import Finding, Verdict
from fleetwarden.profiles import load_profile

PROFILE = load_profile("cuzk")
SETTINGS = DiagnosisSettings()
RULES = Finding(Verdict.UNKNOWN, "No progress, and no known fault")
LAST_LINE = "ERROR cuzk_core::engine: scratch arena poisoned, giving up"
FAILED = {"citations": [LAST_LINE], "cause": "The engine gave up", "verdict": "failed", "scope": "instance"}


def snapshot(*lines):
    samples = [{"taken_at": f"2026-04-07T21:0{n}:00Z", "logs": {"cuzk": "\n".join(lines)}} for n in (5, 6)]
    return Snapshot(provider={"actual_status": "running"}, phase="params_done", samples=samples)


@cache
def long_snapshot():
    slots = islice(product("ghijklmn", repeat=3), 400)  # numbers would make the lines repeats
    filler = [f"2026-04-07T20:48:20.0Z  INFO cuzk_core::engine: waiting for slot {''.join(n)}" for n in slots]
    return snapshot(*filler, LAST_LINE)


async def investigate(client, snapshot, profile, rules, settings):
    last, _ = await inquire(client, Case(snapshot, rules), profile, settings, partial(answer_from, snapshot))
    return last.finding
