"""The real run's checks can fail: each is shown the flaw that it is there for."""

from dataclasses import replace

import pytest

from examples.llama_fleet.play import Story
from examples.llama_fleet.users import Request
from examples.llama_fleet.verdict import Record, flaws


def deed(instance_id, action, ground, at):
    return {"instance_id": instance_id, "action": action, "ground": ground, "at": at, "result": "done"}


def life(kind, verdict="failed", citations=("a line",)):
    return {"moments": [{"finding": {"verdict": verdict, "kind": kind, "citations": citations}}]}


STORY = Story(first_answer_at=8, frozen=1, frozen_at=10, thawed_at=50, rented={1, 2})
RESTART, ENDS = deed(1, "restart", "repair", 30), [deed(n, "destroy", "surplus", 130) for n in (1, 2)]
REQUESTS = [Request(0, 5, None, "503", turned_away=True), Request(9, 39, 1, "broken"), Request(39, 40, 2)]
GOOD = Record(STORY, REQUESTS, 0, {"details": [RESTART, *ENDS]}, life("frozen"), 0)


def with_deeds(*deeds):
    return {"audit": {"details": deeds}}


def test_a_good_run_has_no_flaw():
    assert list(flaws(GOOD)) == []


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"life": life("stalled")}, "showed stalled"),
        ({"life": life("frozen", "degraded")}, "showed nothing"),
        ({"life": life("frozen", citations=())}, "was frozen, and its diagnosis"),
        (with_deeds(RESTART, deed(2, "restart", "repair", 30), *ENDS), "Instance 2 was working"),
        (with_deeds(RESTART, deed(1, "restart", "repair", 60), *ENDS), "Instance 1 was working"),
        (with_deeds(RESTART, ENDS[0], deed(2, "destroy", "failed", 130)), "Instance 2 was working"),
        ({"requests": [Request(20, 21, 2, "broken")]}, "did not hold"),
        ({"requests": [Request(60, 61, 1, "broken")]}, "did not hold"),
        ({"requests": [Request(20, 25, None, "503", turned_away=True)]}, "did not hold"),
        ({"containers_left": 1}, "outlived"),
        ({"audit_code": 1}, "`audit`"),
        (with_deeds(RESTART, ENDS[0], ENDS[1] | {"result": "declined"}), "`audit`"),
    ],
)
def test_each_flaw_is_named(change, said):
    (flaw,) = flaws(replace(GOOD, **change))
    assert said in flaw
