"""What the directives in force ask of the fleet. Where several apply, the strictest holds."""

from collections.abc import Sequence

from fleetwarden.domain.model.actions import Refusal, RefusalCode
from fleetwarden.domain.model.directives import Directive, DirectiveKind
from fleetwarden.domain.model.market import Host, OfferFilter
from fleetwarden.domain.model.policy import Policy
from fleetwarden.domain.model.state import FleetState


def in_force(state: FleetState, kind: DirectiveKind) -> list[Directive]:
    return [each for each in state.directives if each.kind is kind and each.period.covers(state.now)]


def lowest_cap(state: FleetState, *, approved: bool = False) -> Directive | None:
    """`approved` leaves out a model's cap that waits for a person, since that may remove nothing yet."""
    caps = [cap for cap in in_force(state, DirectiveKind.CAP) if not (approved and cap.awaits_approval)]
    return min(caps, key=lambda cap: cap.amount, default=None)


def minimum_instances(state: FleetState, policy: Policy) -> int:
    return max([policy.min_instances, *(int(keep.amount) for keep in in_force(state, DirectiveKind.KEEP))])


def offer_filter(state: FleetState, policy: Policy) -> OfferFilter:
    """The settings' filter and every directive's, as one."""
    wanted = policy.offers
    for directive in in_force(state, DirectiveKind.OFFERS):
        wanted = wanted.narrowed(directive.offers)
    return wanted


def named_filters(directives: Sequence[Directive], policy: Policy) -> dict[str, OfferFilter]:
    """The settings' filter and those of `directives`, by what a message calls them."""
    return {"the [offers] section": policy.offers} | {f"directive {d.id}": d.offers for d in directives}


def filter_refusal(state: FleetState, host: Host, policy: Policy) -> Refusal | None:
    for known in state.unsuited:
        lately = state.now - known.at < policy.safety.avoid_failed_for
        if lately and (known.gpu_name, known.settings) == (host.gpu_name, policy.launch_digest):
            return Refusal(RefusalCode.FILTER, f"the launch settings may not suit the {host.gpu_name}")
    for source, wanted in named_filters(in_force(state, DirectiveKind.OFFERS), policy).items():
        if not wanted.admits(host):
            what = f"{host.gpu_name} in {host.country or 'an unknown country'} at {host.terms}"
            if wanted.providers and host.provider not in wanted.providers:
                what = f"on {host.provider}"
            return Refusal(RefusalCode.FILTER, f"it is {what}, and {source} says {wanted}")
    return None
