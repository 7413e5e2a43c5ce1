"""What each instance costs as the fleet stands, and what for."""

from collections.abc import Collection

from fleetwarden.domain.model.billing import Billing, Charge, InstanceTerms, Purpose
from fleetwarden.domain.model.instances import AT_REST, Instance, Stage
from fleetwarden.domain.model.market import Host
from fleetwarden.domain.model.state import FleetState

CREDIT_UNKNOWN = "credit_unknown"  # the key of that problem
DECIMALS = 5
TERMS_EVERY = 12  # rounds, so that a report on the last hour can name every instance


def billing(state: FleetState, changed: Collection[int]) -> Billing:
    charges: dict[Purpose, dict[int, Charge]] = {}
    terms, hosts = {}, {id: instance.host for id, instance in state.instances.items()}
    for id, instance in state.instances.items():
        purpose, host, probe = _purpose(instance, state), instance.rental.host, instance.probe
        completed = probe.completed if probe and probe.serving else None  # a startup's benchmark is no work
        charges.setdefault(purpose, {})[id] = Charge(round(rent_of(instance), DECIMALS), completed)
        if id in changed or (id + state.round) % TERMS_EVERY == 0:
            terms[id] = terms_of(host, instance.rental.rented_at if instance.image else None)
    for launch in state.launches:
        if launch.instance_id is not None:
            host = hosts[launch.instance_id] = launch.offer.offer.host
            charge = Charge(round(host.price_per_hour, DECIMALS))
            charges.setdefault(Purpose.STARTING, {})[launch.instance_id] = charge
            terms[launch.instance_id] = terms_of(host, None)
    for name, standing in state.accounts.items():
        if standing.credit is not None:
            is_fresh = state.listing_known and standing.listed and CREDIT_UNKNOWN not in state.problems
            elsewhere = tuple(id for id, host in hosts.items() if host.provider != name)
            return Billing(charges, terms, standing.credit if is_fresh else None, elsewhere)
    return Billing(charges, terms, None)


def rent_of(instance: Instance) -> float:
    """What it bills an hour. While it is queued or outbid that is less than the budget reserves for it."""
    return instance.host.disk_per_hour if _is_at_rest(instance) else instance.host.price_per_hour


def terms_of(host: Host, launched_at: float | None) -> InstanceTerms:
    return InstanceTerms(
        host.machine_id,
        host.gpu_name,
        host.price_per_hour,
        host.disk_per_hour,
        launched_at,
        host.interruptible,
        host.provider,
    )


def _is_at_rest(instance: Instance) -> bool:
    return instance.stage in AT_REST or (instance.stage is Stage.DESTROYING and not instance.rental.holds_gpu)


def _purpose(instance: Instance, state: FleetState) -> Purpose:
    if _is_at_rest(instance):
        return Purpose.STOPPED
    if not state.listing_known or not instance.listed:
        return Purpose.UNKNOWN
    if instance.failed or instance.exited:
        return Purpose.FAILED
    if instance.stage is Stage.STARTING:
        return Purpose.STARTING
    probe, worker = instance.probe, instance.worker
    busy = probe.busy if probe and not probe.error else None
    has_just_worked = instance.stage_since < state.now <= instance.progressed_at
    if busy or (worker and worker.held) or has_just_worked:
        return Purpose.WORKING
    return Purpose.IDLE if busy == 0 or worker or instance.rental.gpu_idle else Purpose.UNKNOWN
