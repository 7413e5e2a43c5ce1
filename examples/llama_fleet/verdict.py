"""Whether the run went as promised, and its figures. The fleet's history is held against what the run saw."""

import statistics
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from examples.llama_fleet.play import Story
from examples.llama_fleet.users import Request


@dataclass(frozen=True, slots=True)
class Record:
    story: Story
    requests: Sequence[Request]
    audit_code: int | None
    audit: Mapping[str, Any]  # `audit --json`
    life: Mapping[str, Any]  # `why ID --json` of the frozen instance
    containers_left: int

    @property
    def finding(self) -> Any:
        """The first that called the frozen instance failed."""
        findings = (moment["finding"] for moment in self.life["moments"])
        return next((each for each in findings if each and each["verdict"] == "failed"), None)

    def was_frozen(self, instance_id: int | None, at: float) -> bool:
        return instance_id == self.story.frozen and self.story.frozen_at <= at <= self.story.thawed_at


def flaws(record: Record) -> Iterator[str]:
    story, found, deeds = record.story, record.finding, record.audit["details"]
    if not found or found["kind"] != "frozen" or not found["citations"]:
        said = found["kind"] if found else "nothing"
        yield f"Instance {story.frozen} was frozen, and its diagnosis showed {said}."
    for deed in deeds:
        if deed["ground"] not in ("surplus", "outdated") and not record.was_frozen(
            deed["instance_id"], deed["at"]
        ):
            yield f"Instance {deed['instance_id']} was working, and met a {deed['action']}."
    for request in record.requests:
        too_early = request.turned_away and request.sent_at < story.first_answer_at
        if request.error and not too_early and not record.was_frozen(request.instance_id, request.ended_at):
            yield f"A request failed that the frozen server did not hold: {request.error}"
    if record.containers_left:
        yield f"{record.containers_left} containers outlived their instances."
    destroyed = {
        each["instance_id"] for each in deeds if (each["action"], each["result"]) == ("destroy", "done")
    }
    if record.audit_code != 0 or destroyed != story.rented:
        yield "`audit` does not account for every instance's end."


def figures(record: Record) -> dict[str, str]:
    waits = sorted(each.ended_at - each.sent_at for each in record.requests if not each.error)
    early = sum(each.turned_away for each in record.requests)
    return {
        "The frozen server's diagnosis": record.finding["cause"] if record.finding else "none",
        "Instances rented": str(len(record.story.rented)),
        "Requests turned away with Retry-After": str(early),
        "Other requests answered in full": f"{len(waits)} of {len(record.requests) - early}",
        "Of those, while the controller was dead": str(record.story.answers_without_controller),
        "Time to a whole answer": f"median {statistics.median(waits):.1f} s, longest {waits[-1]:.0f} s",
        "`audit`": ", ".join(
            f"{record.audit[name]} {name}" for name in ("removals", "restarts", "ungrounded")
        ),
    }
