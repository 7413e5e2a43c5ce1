"""The grounds "cap" and "over_limit", the third promise: with this instance, the fleet stays over a limit."""

from fleetwarden.domain.gate.budget import ROUNDING, spend_after_drains, spend_limit
from fleetwarden.domain.gate.grounds.interface import GroundRule, LastLook
from fleetwarden.domain.model.actions import Basis, Ground, Refusal, RefusalCode
from fleetwarden.domain.model.commitments import places_taken
from fleetwarden.domain.model.instances import Instance
from fleetwarden.domain.model.policy import Policy
from fleetwarden.domain.model.state import FleetState


def over_limit(state: FleetState, instance: Instance, policy: Policy) -> Basis | Refusal:
    # An instance that drains already ignores what other drains will save, or each would wait for the rest.
    limit, per_hour = spend_limit(state, policy), spend_after_drains(state, drains=instance.leaving is None)
    if per_hour > limit.amount + ROUNDING:
        return Basis(
            limit.ground,
            f"with it, ${per_hour:.2f}/hr is over {limit.name}",
            erases=not instance.host.keeps_disk,
        )
    if not instance.may_have_served and places_taken(state) > (most := policy.limits.max_instances):
        return Basis(Ground.OVER_LIMIT, f"the fleet is over its cap of {most} instances")
    return Refusal(RefusalCode.NO_GROUND, "")  # a fleet within its limits is not worth a mention


RULE = GroundRule(
    test=over_limit,
    wording="the fleet was over a budget, a cap or its number of instances, and it was drained first",
    last_look=LastLook.NEW_WORK,
    by_a_person=True,
)
