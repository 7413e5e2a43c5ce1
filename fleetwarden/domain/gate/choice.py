"""Which ground, if any, supports a stop, destroy or restart."""

from dataclasses import replace

from fleetwarden.domain.gate.brakes import shrink_refusal
from fleetwarden.domain.gate.grounds.registry import RULES
from fleetwarden.domain.gate.retention import may_destroy
from fleetwarden.domain.model.actions import Action, Basis, Blame, Refusal, RefusalCode
from fleetwarden.domain.model.instances import AT_REST, Instance
from fleetwarden.domain.model.policy import Policy
from fleetwarden.domain.model.state import FleetState

_NO_FAILURE = Refusal(RefusalCode.NOT_FAILED, "it is outbid, which is no failure")
# The provider lists an outbid instance as stopped, so nothing could confirm that our stop took effect.
_CANNOT_BE_HELD = Refusal(RefusalCode.STAGE, "it is outbid: it can only be destroyed, or left to come back")
_KEPT = Refusal(
    RefusalCode.PARKED, "it has served, and has not been stopped and unneeded for long in a calm fleet"
)
_WOULD_BE_ERASED = Refusal(
    RefusalCode.PARKED, "it has served, that would erase its disk, and it has not been unneeded for long"
)
# A refusal keeps one of these codes, since they say more than that no ground holds.
_HOLDS = (RefusalCode.FAULT, RefusalCode.SHRINK, RefusalCode.PARKED)


def ground_for(state: FleetState, instance: Instance, action: Action, policy: Policy) -> Basis | Refusal:
    """The first ground that holds. Its `action` is a stop where a destroy would break the first promise."""
    if instance.outbid and action is not Action.DESTROY:
        return _CANNOT_BE_HELD
    refusals, erases = [], action is Action.DESTROY or not instance.host.keeps_disk
    for rule in RULES.values():
        if not rule.applies(state, instance, action):
            continue
        blames_outbid = instance.outbid and rule.blame is not Blame.NEVER
        found = _NO_FAILURE if blames_outbid else rule.test(state, instance, policy)
        if isinstance(found, Refusal):
            refusals += [found] if found.why else []
        elif rule.held_by_shrink_limit and (too_fast := shrink_refusal(state, instance)):
            refusals.insert(0, too_fast)
        elif not erases or may_destroy(state, instance, found, policy):
            return replace(found, action=action)
        elif instance.stage in AT_REST:
            refusals.insert(0, _KEPT)
        elif not instance.host.keeps_disk:
            refusals.insert(0, _WOULD_BE_ERASED)
        else:
            return replace(found, action=Action.STOP)
    if len(refusals) == 1:
        return refusals[0]
    code = refusals[0].code if refusals and refusals[0].code in _HOLDS else RefusalCode.NO_GROUND
    return Refusal(code, "; ".join(dict.fromkeys(refusal.why for refusal in refusals)))


def basis_for(state: FleetState, instance: Instance, action: Action, policy: Policy) -> Basis | None:
    """For the planner, which asks before it advises and needs no reason for a refusal."""
    found = ground_for(state, instance, action, policy)
    return found if isinstance(found, Basis) else None
