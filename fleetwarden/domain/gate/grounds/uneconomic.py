"""The ground "uneconomic": measurements show that the instance is not worth its price."""

from dataclasses import replace

from fleetwarden.domain.gate.admission import refuse_launch
from fleetwarden.domain.gate.budget import launches_left
from fleetwarden.domain.gate.directives import in_force
from fleetwarden.domain.gate.grounds.interface import GroundRule, LastLook
from fleetwarden.domain.model.actions import Basis, Blame, Ground, Hold, Refusal, RefusalCode
from fleetwarden.domain.model.directives import DirectiveKind
from fleetwarden.domain.model.health import Verdict
from fleetwarden.domain.model.instances import ACTIVE, Instance, Stage
from fleetwarden.domain.model.market import RankedOffer
from fleetwarden.domain.model.policy import Policy
from fleetwarden.domain.model.state import FleetState
from fleetwarden.domain.model.units import HOUR, MEGABITS_PER_GB, rough_duration

# Hosts commonly deliver half of the advertised speed, which the offer's estimate allows for.
SLOW_SHARE = 0.25


def uneconomic(state: FleetState, instance: Instance, policy: Policy) -> Basis | Refusal:
    unmeasured = Refusal(RefusalCode.ECONOMIC, "no measurement shows it to be uneconomic")
    verdict = instance.diagnosis.finding.verdict if instance.diagnosis else None
    if verdict is Verdict.UNKNOWN or instance.failed or instance.stage not in ACTIVE:
        return unmeasured
    if refusal := _kept(state, instance):
        return refusal
    # The host's full claim counts here, so that our doubt about it does not make the instance look dear.
    price, rate = instance.host.price_per_hour, max(instance.rate, instance.measured_rate or 0.0, 1e-9)
    if instance.measured_rate is not None:
        cost, measured = price / rate, f"it measures {instance.rate:.0f}/hr"
        # A replacement costs a startup and its rate is a guess, so a short benchmark cannot justify one.
        sustained = instance.stage is Stage.SERVING and instance.delivered_rate is not None
        ready_within = float("inf") if sustained else 0.0
    elif (wait := _slow_download_left(instance, policy)) is not None:
        horizon = policy.tuning.horizon
        cost = price * (wait + horizon) / (rate * horizon)
        measured = f"it downloads at {instance.download_mbps:.0f} Mbit/s, {rough_duration(wait)} from serving"
        ready_within = wait
    else:
        return unmeasured

    measured += f", which is ${cost:.4f} a {policy.workload.unit}"
    most = policy.limits.max_cost_per_proof
    if most is not None and cost > most:
        why = f"{measured}, over the limit of ${most:.4f}"
        return Basis(Ground.UNECONOMIC, why, Hold.UNFIT, erases=not instance.host.keeps_disk)
    if not ready_within:
        why = f"{measured} by its benchmark alone; its rate over an hour of full load is not measured yet"
        return Refusal(RefusalCode.ECONOMIC, why)
    most_cost = cost * (1 - policy.safety.replacement_margin)
    if better := _replacement(state, instance, most_cost, ready_within, policy):
        why = f"{measured}; offer {better.offer.id} would be ${better.cost_per_proof:.4f}"
        return Basis(Ground.UNECONOMIC, why, Hold.UNFIT)
    why = f"no offer that could be rented now is {policy.safety.replacement_margin:.0%} cheaper"
    return Refusal(RefusalCode.ECONOMIC, f"{measured}, and {why}")


def _kept(state: FleetState, instance: Instance) -> Refusal | None:
    for keep in in_force(state, DirectiveKind.KEEP):
        others = sum(other.staying and other is not instance for other in state.instances.values())
        if instance.stage is Stage.SERVING and others < keep.amount:
            return Refusal(RefusalCode.NEEDED, f"directive {keep.id} keeps {keep.amount:.0f} instances")
    return None


def _slow_download_left(instance: Instance, policy: Policy) -> float | None:
    speed, done = instance.download_mbps, instance.probe.downloaded_gb if instance.probe else None
    if not speed or done is None or speed >= SLOW_SHARE * instance.host.download_mbps:
        return None
    left = (policy.workload.download_gb - done) * MEGABITS_PER_GB / speed
    return left + policy.workload.warmup if left > HOUR else None


def _replacement(
    state: FleetState, instance: Instance, most_cost: float, ready_within: float, policy: Policy
) -> RankedOffer | None:
    cheaper = [o for o in state.offers if o.cost_per_proof <= most_cost and o.startup < ready_within]
    if not instance.host.interruptible:  # a bid is cheaper for a reason, and shows no machine to be poor
        cheaper = [o for o in cheaper if not o.offer.host.interruptible]
    if not cheaper:
        return None
    without = replace(state, instances={id: i for id, i in state.instances.items() if id != instance.id})
    allowed = [offer for offer in cheaper if refuse_launch(without, offer, policy) is None]
    # One good offer replaces one instance, not the whole fleet.
    since = state.now - policy.limits.launch_window
    spoken_for = {d.instance_id for d in state.departures if d.ground is Ground.UNECONOMIC and d.at > since}
    spoken_for |= {
        i.id for i in without.instances.values() if i.leaving and i.leaving.ground is Ground.UNECONOMIC
    }
    spare = allowed[len(spoken_for - {instance.id}) : max(0, launches_left(state, policy))]
    return spare[0] if spare else None


RULE = GroundRule(
    test=uneconomic,
    wording="its measured rate or download speed was not worth its price, and it held no work",
    last_look=LastLook.NEW_WORK,
    held_by_shrink_limit=True,
    # If demand returns during a surplus drain, the instance stays. Its price must not finish that drain.
    inherits_drains=False,
    blame=Blame.IF_IT_NEVER_SERVED,
)
