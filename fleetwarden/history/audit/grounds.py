"""Whether recorded evidence supports a ground.

This is a second opinion. It reads recorded fields and calls none of the gate's code, not even the properties
of `Instance`. Of the settings of the time, history holds only a permit's `Bounds`.
"""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass

from fleetwarden.diagnosis.snapshot import Answer, Snapshot, is_cited, with_answer
from fleetwarden.domain.model.actions import REMOVALS, Action, Bounds, Ground
from fleetwarden.domain.model.directives import Directive, DirectiveKind
from fleetwarden.domain.model.health import Diagnosis, DiagnosisRequest, Finding, Scope, Verdict
from fleetwarden.domain.model.instances import AT_REST, Instance, Stage
from fleetwarden.domain.model.state import FleetState
from fleetwarden.domain.model.text import one_line
from fleetwarden.domain.model.units import HOUR
from fleetwarden.history.audit.promises import (
    committed,
    destroyed_too_soon,
    lacks_room,
    stands_failed,
    undrained,
)
from fleetwarden.history.store.runs import DIAGNOSE_WORKFLOW, Run, decode

COLLECT = "collect_evidence"
ASK = "ask_host"
MOST_CREDIBLE_SPEEDUP = 3.0  # of a measured rate over the estimate
JUDGES = ("apply_rules", "check_citations")
FAULT_FINDING = (Ground.FAILED, Ground.REPAIR, Ground.UNECONOMIC, Ground.UNREACHABLE)


@dataclass(frozen=True, slots=True)
class _Evidence:
    at: float
    snapshot: Snapshot | None = None


def child_flaw(child: Run, diagnosis: Diagnosis, ground: Ground) -> str | None:
    """What the diagnosis's own history says against the fleet's record of it."""
    if child.workflow_type != DIAGNOSE_WORKFLOW or child.result is None:
        return "its diagnosis did not finish, by its own history"
    if decode(child.result, Diagnosis) != diagnosis:
        return "its diagnosis's own history has another result than the fleet recorded"
    results = [(task.name, task.result) for task in child.activities if task.result is not None]
    evidence = next((decode(result, _Evidence) for name, result in results if name == COLLECT), None)
    if evidence is None or evidence.at != diagnosis.at:
        return "its diagnosis collected no evidence at the time that it claims"
    snapshot, finding = evidence.snapshot, diagnosis.finding
    examined = {decode(child.input, DiagnosisRequest).instance_id, snapshot.instance_id if snapshot else None}
    if examined - {None, diagnosis.instance_id}:
        return "its diagnosis examined another instance"
    if snapshot is None:
        return None if finding.verdict is Verdict.UNKNOWN else "its diagnosis has a verdict and no evidence"
    for name, result in results:
        if name == ASK:
            snapshot = with_answer(snapshot, decode(result, Answer))
    if [decode(result, Finding) for name, result in results if name in JUDGES][-1:] != [finding]:
        return "its diagnosis's verdict is not the one that its judges gave"
    if ground in (Ground.FAILED, Ground.REPAIR) or (
        ground is Ground.WASTE and finding.verdict is Verdict.FAILED
    ):
        for citation in finding.citations:
            if not is_cited(snapshot, citation):
                return f'its diagnosis cites words that are not in the evidence: "{one_line(citation, 80)}"'
    return None


def ground_flaw(
    action: Action,
    ground: Ground,
    state: FleetState,
    instance: Instance,
    finding: Finding,
    bounds: Bounds | None = None,
) -> str | None:
    """`state` is the gate's recorded input. A permit of an older release has no `bounds`."""
    if not re.fullmatch(f"fleetwarden:{re.escape(state.name)}:[^:]+", instance.rental.label):
        return "it does not bear this fleet's label"
    if instance.pinned:
        return "it was pinned"
    if state.paused and ground is not Ground.OPERATOR and instance.id not in state.orders:
        return "the fleet was paused"
    if ground is not Ground.OPERATOR and (action in REMOVALS) == (ground is Ground.REPAIR):
        return f"{ground} is no reason to {action} it"
    if ground is Ground.WASTE and action is not Action.STOP:
        return "waste is a reason to stop it, and no more"
    if instance.outbid and ground in FAULT_FINDING:
        return "it was outbid, which is no failure"
    if instance.outbid and action is not Action.DESTROY:
        return "it was outbid, and so could only be destroyed"
    if _has_a_rival(state):
        return "another controller's instances were there, and nobody had taken over"
    erases = action is Action.DESTROY or not instance.host.keeps_disk
    return (
        CHECKS[ground](state, instance, finding, bounds)
        or undrained(state, instance, ground, bounds)
        or (destroyed_too_soon(state, instance, ground, bounds) if bounds and erases else None)
    )


def _repair(state: FleetState, instance: Instance, finding: Finding, *_: object) -> str | None:
    if finding.verdict is not Verdict.FAILED:
        return f"its diagnosis says {finding.verdict}, not failed"
    return None if stands_failed(instance) else "it made progress after its diagnosis"


def _failed(state: FleetState, instance: Instance, finding: Finding, *_: object) -> str | None:
    if flaw := _repair(state, instance, finding):
        return flaw
    if finding.scope is not Scope.INSTANCE and not finding.unsuited and instance.outlived_fault is None:
        return "the fault was the fleet's, and had not ended"
    return None if finding.citations else "its diagnosis cites nothing"


def _uneconomic(state: FleetState, instance: Instance, finding: Finding, *_: object) -> str | None:
    if finding.verdict is Verdict.UNKNOWN:
        return "its diagnosis says unknown"
    if (instance.bench_rate, instance.delivered_rate, instance.download_mbps) == (None, None, None):
        return "neither its rate nor its download had been measured"
    return None


def _operator(state: FleetState, instance: Instance, *_: object) -> str | None:
    return None if instance.id in state.orders else "no order for it was open"


def _waste(state: FleetState, instance: Instance, _: Finding, bounds: Bounds | None) -> str | None:
    waste, failed = state.waste, stands_failed(instance)
    if waste is None or instance.id not in waste.held:
        return "it had not been counted as waste"
    if not failed and state.now - instance.worked_at < HOUR / 2:
        return "it had just done valid work"
    if waste.limit is not None and waste.dollars >= waste.limit:
        return None
    in_the_way = (failed or instance.workless_for >= HOUR) and bounds and lacks_room(state, instance, bounds)
    return None if in_the_way else "the waste limit had not been reached"


def _unreachable(state: FleetState, instance: Instance, *_: object) -> str | None:
    if instance.has_served or instance.worker or not (instance.probe and instance.probe.error):
        return "it had served, or it answered"
    alike = [i for i in state.instances.values() if i.settings == instance.settings]
    answering = {i.machine for i in alike if i.probe and not i.probe.error}
    return None if answering - {instance.machine} else "no other machine like it answered"


def _over_limit(state: FleetState, instance: Instance, _: Finding, bounds: Bounds | None) -> str | None:
    if bounds is None:  # an older release, which removed only late instances on this ground
        return None if instance.rental.label in state.lapsed_labels else "its launch had not been given up"
    too_many = len(state.instances) + len(state.launches) > bounds.max_instances
    return None if too_many and not instance.has_served else _within(state, "budget", bounds.spend_per_hour)


def _cap(state: FleetState, *_: object) -> str | None:
    caps = caps_in_force(state)
    if not caps:
        return "no cap that a person had set or approved was in force"
    return _within(state, "cap", min(cap.amount for cap in caps))


def _within(state: FleetState, limit: str, most: float) -> str | None:
    going = [i.rental.host.price_per_hour for i in state.instances.values() if i.stage is Stage.DESTROYING]
    per_hour = committed(state) - sum(going)
    return f"${per_hour:.2f}/hr was within the {limit} of ${most:.2f}/hr" if per_hour <= most else None


def _outdated(state: FleetState, instance: Instance, _: Finding, bounds: Bounds | None) -> str | None:
    rollout = state.rollout
    if rollout is None or rollout.stage not in ("canary", "replacing"):
        return "no rollout was under way"
    if instance.settings == rollout.settings:
        return "it had the launch settings that were being rolled out"
    in_force = state.launch_settings
    other_image = in_force is not None and instance.image not in ("", in_force.image)
    if not (instance.settings or other_image or rollout.terms.unknown_too):
        return "nothing showed its launch settings to be out of date"
    swap = next((swap for swap in rollout.swaps if swap.old == instance.id), None)
    others = [i for i in state.instances.values() if i is not instance and _serves(i) and i.leaving is None]
    if swap and swap.given_up:
        if sum(each.given_up for each in rollout.swaps) > rollout.terms.give_up:
            return "more instances were given up than the operator allowed"
        return None if others else "it was the last that served"
    if instance.stage in AT_REST and (
        bounds or (instance.stage is Stage.STOPPED and not instance.interrupted)
    ):
        return None  # with `bounds`, the first promise says when
    if rollout.stage != "replacing" or not rollout.proof:
        return "no canary had passed"
    if instance.outbid:
        return None
    labels = swap.labels if swap else ()
    new = [i for i in others if i.rental.label in labels and i.settings == rollout.settings]
    if not new:
        return "no replacement of it served"
    as_fast = sum(_rate(state, each) for each in new) >= _rate(state, instance)
    return None if as_fast else _uncovered(state, instance)


def _aborted(state: FleetState, instance: Instance, *_: object) -> str | None:
    rollout = state.rollout
    if rollout is None or rollout.stage != "aborting":
        return "no rollout had been aborted"
    if instance.settings != rollout.settings:
        return "it did not have the aborted launch settings"
    if stands_failed(instance) or not instance.has_served:
        return None
    olds = [state.instances.get(swap.old) for swap in rollout.swaps if instance.rental.label in swap.labels]
    if not any(old and _gives_capacity(old) for old in olds):
        return "it worked, and the instance that it was to replace did not"
    return None


def caps_in_force(state: FleetState) -> list[Directive]:
    return [
        each
        for each in state.directives
        if each.kind is DirectiveKind.CAP
        and (each.approved or not each.by_model)
        and each.period.starts <= state.now
        and (each.period.ends is None or state.now < each.period.ends)
    ]


def _has_a_rival(state: FleetState) -> bool:
    marks = {i.rental.label.partition(".by-")[2] for i in state.instances.values() if not i.taken_over}
    held = {i.machine for i in state.instances.values() if i.lease.holder and not i.lease.claimed}
    return bool(state.controller and (marks - {"", state.controller} or len(held) > 1))


def _uncovered(state: FleetState, instance: Instance, *_: object) -> str | None:
    others = [other for other in state.instances.values() if other is not instance and _gives_capacity(other)]
    duplicate = any(other.rental.label == instance.rental.label for other in others)
    if duplicate or instance.stage in (Stage.STOPPED, Stage.QUEUED):
        return None
    if state.demand is None or not state.needs:
        return "demand was unknown"
    cover = [other for other in others if other.stage is Stage.SERVING or instance.stage is not Stage.SERVING]
    capacity, needed = sum(_rate(state, other) for other in cover), state.needs[-1].per_hour
    return f"demand needed {needed:.0f}/hr, and {capacity:.0f}/hr remained" if capacity < needed else None


def shrinks(state: FleetState, instance: Instance, ground: Ground) -> bool:
    """Whether this removal counts toward the shrink limit."""
    return ground in (Ground.SURPLUS, Ground.UNECONOMIC) and _serves(instance) and bool(state.controller)


def shrink_flaw(state: FleetState, gone_within_the_hour: Collection[int]) -> str | None:
    """`gone_within_the_hour` comes from the audit's own list of removals, and includes this one."""
    needs = [need.per_hour for need in state.needs]
    if needs and needs[-1] == 0:
        return None
    fleet = len({*gone_within_the_hour, *(i.id for i in state.instances.values() if _serves(i))})
    fallen = 1 - needs[-1] / max(needs) if needs else 0.0
    if (gone := len(gone_within_the_hour)) <= max(1, fleet // 3) + round(fleet * fallen):
        return None
    return f"{gone} of {fleet} serving instances went within an hour, and demand had fallen by {fallen:.0%}"


def _serves(instance: Instance) -> bool:
    return instance.stage is Stage.SERVING and not stands_failed(instance)


def _gives_capacity(instance: Instance) -> bool:
    up = instance.stage in (Stage.STARTING, Stage.SERVING)
    return up and instance.leaving is None and not stands_failed(instance)


def _rate(state: FleetState, instance: Instance) -> float:
    """A host's claim, as far as the source's count, another machine or else the estimate bears it out."""
    known = (instance.delivered_rate, instance.bench_rate, instance.expected_rate)
    rate = next(each for each in known if each is not None)
    witness = instance.witness
    if not state.controller:  # a release that knew no witnesses
        most = MOST_CREDIBLE_SPEEDUP * instance.expected_rate
    elif witness and witness.machine_id != instance.machine:
        most = max(witness.rate, instance.counted_rate)
    else:
        most = max(instance.expected_rate, instance.counted_rate)
    return min(rate, most) if most else rate


CHECKS: dict[Ground, Callable[[FleetState, Instance, Finding, Bounds | None], str | None]] = {
    Ground.FAILED: _failed,
    Ground.UNECONOMIC: _uneconomic,
    Ground.SURPLUS: _uncovered,
    Ground.REPAIR: _repair,
    Ground.OPERATOR: _operator,
    Ground.WASTE: _waste,
    Ground.UNREACHABLE: _unreachable,
    Ground.OVER_LIMIT: _over_limit,
    Ground.CAP: _cap,
    Ground.OUTDATED: _outdated,
    Ground.ABORTED: _aborted,
}
