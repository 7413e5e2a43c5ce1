"""What an observation does to the fleet's state."""

from collections.abc import Mapping
from dataclasses import replace

from fleetwarden.domain.events import clock
from fleetwarden.domain.events.bids import provider_stopped_all, tallied
from fleetwarden.domain.events.holds import only_watches
from fleetwarden.domain.events.instances import tracked
from fleetwarden.domain.events.leases import has_lapsed, is_in_charge, renewals, rival_after
from fleetwarden.domain.events.peers import LATELY, with_matches
from fleetwarden.domain.events.progress import Span
from fleetwarden.domain.model.actions import Action
from fleetwarden.domain.model.commitments import committed_per_hour, held_for_outbid
from fleetwarden.domain.model.instances import ACTIVE, AT_REST, Instance, Stage
from fleetwarden.domain.model.market import Rental, checksum, is_ours
from fleetwarden.domain.model.messages import Observation, ObserveRequest
from fleetwarden.domain.model.records import TrackRecord, bounded, record_of
from fleetwarden.domain.model.state import Departure, FleetState, Launch, Order
from fleetwarden.domain.model.units import DAY, HOUR, MINUTE

LONGEST_GAP = 15 * MINUTE  # or three rounds; across a longer one nothing counts as watched
DEPARTURES_KEPT_FOR = 3 * HOUR
MOST_DEPARTURES = 200
STALE_LISTING = 15 * MINUTE  # a destroyed instance may stay listed this long
BREAKER_HOLDS_FOR = HOUR
MOST_IMAGES = 10
MOST_IN_FULL = 20  # up to this size, each observation in Temporal's UI shows every row
RATE_CHANGE_WORTH_NOTING = 0.03


def observe_request(state: FleetState, again: bool = False) -> ObserveRequest:
    expected = {launch.instance_id: None for launch in state.launches if launch.instance_id is not None}
    return ObserveRequest(
        {**expected, **{i.id: i.host_key for i in state.instances.values()}},
        state.overrides,
        again,
        labels=tuple(launch.label for launch in state.launches if launch.instance_id is None),
        reached={i.id: i.watch.phase for i in state.instances.values() if i.probe and i.stage in ACTIVE},
        controller=state.controller,
        in_charge=is_in_charge(state),
        renewals=renewals(state),
        known_rows=tuple(checksum(i.rental) for i in state.instances.values())
        if len(state.instances) > MOST_IN_FULL
        else (),
    )


def observed(state: FleetState, observation: Observation) -> FleetState:
    if not all(each.listed for each in observation.accounts.values()) and _needs_all_listings(state):
        observation = replace(observation, rentals=None, unchanged=(), gpu_load=())
    busy_gpus = {id for id, load in observation.loads.items() if load}
    if observation.unchanged:
        rows = (state.instances[id].rental for id in observation.unchanged)
        observation = replace(observation, rentals=(*(observation.rentals or ()), *rows))
    if observation.at < state.now - clock.TOLERANCE:
        state = clock.set_back(state, observation.at)
    now = max(observation.at, state.now)
    elapsed = now - state.now if state.now else 0.0
    unbroken = elapsed <= max(LONGEST_GAP, 3 * state.interval)
    demand, latched_at, waste = observation.demand, state.breaker_latched_at, state.waste
    backlogged = bool(demand and demand.pending and state.demand and state.demand.pending)
    watched = elapsed if unbroken and state.listing_known else 0.0
    span = Span(
        now,
        watched,
        demand,
        backlogged,
        provider_stopped_all(state, observation),
        busy_gpus,
        any(now - i.worked_at < LATELY for i in state.instances.values()),
    )
    before = state
    state = replace(
        state,
        now=now,
        interval=observation.interval,
        listing_known=observation.rentals is not None,
        demand=demand,
        credit=observation.credit,
        problems=observation.problems,
        spend=_accrued(state, now) if elapsed else state.spend,
        launch_times=tuple(at for at in state.launch_times if at > now - DAY),
        departures=tuple(d for d in state.departures if (d.gone_at or d.at) > now - DEPARTURES_KEPT_FOR)[
            -MOST_DEPARTURES:
        ],
        needs_known_since=state.needs_known_since if unbroken and demand else None,
        watched_since=state.watched_since if unbroken else now,
        profile_digest=observation.profile_digest,
        searched=(),
        waste=waste and replace(waste, dollars=waste.dollars + waste.per_hour * watched / HOUR, at=now),
        calm_since=state.calm_since if unbroken else None,
        breaker_latched_at=latched_at if latched_at and now - latched_at < BREAKER_HOLDS_FOR else None,
        # What matched under another profile says nothing about this one's patterns.
        proven=state.proven if observation.profile_digest == state.profile_digest else {},
    )
    if observation.rentals is None:
        return replace(state, instances={i.id: replace(i, probe=None) for i in state.instances.values()})
    for instance_id in observation.gone:
        state = without_instance(state, instance_id, may_return=True)
    accounts = {
        name: each.after(state.accounts.get(name, each)) for name, each in observation.standings.items()
    }
    state = _listed(before, replace(state, accounts=accounts), observation.rentals, observation, span)
    rival = rival_after(before, state, watched)
    return state if rival == state.rival else replace(state, rival=rival)


def _needs_all_listings(state: FleetState) -> bool:
    """A new state may follow lost data, so a provider that is down may hold instances that it never saw."""
    return not (state.accounts or state.instances or state.records) or only_watches(state)


def visibly_changed(before: FleetState, after: FleetState) -> list[int]:
    """The instances whose life has something to tell."""
    ids = {**before.instances, **after.instances}
    return [id for id in ids if _outward(before.instances.get(id)) != _outward(after.instances.get(id))]


def _outward(instance: Instance | None) -> tuple[object, ...]:
    if instance is None:
        return ()
    probe = instance.probe
    return instance.rental.status, instance.listed, instance.outbid, probe and (probe.error, probe.phase)


def without_instance(state: FleetState, instance_id: int, *, may_return: bool = False) -> FleetState:
    """The provider has confirmed that it is gone."""
    instance = state.instances.get(instance_id)
    if instance is None:
        return state
    known = next((d for d in state.departures if d.instance_id == instance_id), None)
    departure = known or Departure(instance_id, instance.machine, state.now, had_served=instance.has_served)
    kept = instance if may_return and instance.stage is not Stage.DESTROYING else None
    departure = replace(departure, gone_at=state.now, instance=kept, order=state.orders.get(instance_id))
    others = (d for d in state.departures if d is not known)
    return replace(
        state,
        instances={id: i for id, i in state.instances.items() if id != instance_id},
        departures=(*others, departure),
        orders={id: order for id, order in state.orders.items() if id != instance_id},
        approvals={id: approval for id, approval in state.approvals.items() if id != instance_id},
        proposals={id: proposal for id, proposal in state.proposals.items() if id != instance_id},
    )


def _accrued(state: FleetState, now: float) -> Mapping[int, float]:
    per_hour = committed_per_hour(state) - held_for_outbid(state)
    first = int((now - DAY) // HOUR)
    spend = dict(state.spend)
    if min(spend, default=first) < first:
        spend = {hour: dollars for hour, dollars in spend.items() if hour >= first}
    for hour in range(max(first, int(state.now // HOUR)), int(now // HOUR) + 1):
        seconds = min(now, (hour + 1) * HOUR) - max(state.now, hour * HOUR)
        spend[hour] = round(spend.get(hour, 0.0) + per_hour * seconds / HOUR, 6)
    return spend


def _listed(
    before: FleetState, state: FleetState, rentals: tuple[Rental, ...], observation: Observation, span: Span
) -> FleetState:
    gone = {d.instance_id: d for d in state.departures if d.gone_at}
    launches = {launch.label: launch for launch in state.launches}
    late = {launch.label: launch for launch in state.lapsed}
    launched = {launch.instance_id: launch.label for launch in state.launches}
    instances, records, bids = {}, state.records, []
    failed_startups, proven_images = state.failed_startups, state.proven_images
    for rental in rentals:
        departure = gone.get(rental.id)
        old = state.instances.get(rental.id) or (departure.instance if departure else None)
        # An instance keeps the label under which we first knew it, whatever the provider says later.
        label = old.rental.label if old else launched.get(rental.id, rental.label)
        just_destroyed = not old and departure and state.now - (departure.gone_at or 0.0) < STALE_LISTING
        if just_destroyed or not is_ours(label, state.name):
            continue
        rental = rental if label == rental.label else replace(rental, label=label)
        old = old or _adopted(rental, launches.pop(label, None) or late.get(label), state.now)
        if (lapsed := has_lapsed(before, old, rental, observation)) != old.lease.lapsed:
            old = replace(old, lease=replace(old.lease, lapsed=lapsed))
        new = instances[rental.id] = tracked(old, rental, observation.probes.get(rental.id), span)
        if rental.host.interruptible:
            bids.append((old, new))
        if new.has_served:
            records = _recorded(records, old, new, state.now)
        if new.has_served and not old.has_served:
            failed_startups = 0
            if new.image and new.image not in proven_images:
                proven_images = (*proven_images, new.image)[-MOST_IMAGES:]
    for old in state.instances.values():
        if old.id not in instances:
            # While its provider is down, a probe of its last address shows whether it still works.
            probe = observation.probes.get(old.id) if old.stage in ACTIVE else None
            seen = tracked(old, replace(old.rental, gpu_idle=False), probe, span) if probe else old
            instances[old.id] = replace(seen, listed=False, probe=seen.probe if probe else None)
    if returned := {id: d.order for id, d in gone.items() if d.order and d.instance and id in instances}:
        state = replace(state, orders={**state.orders, **returned})
    return replace(
        state,
        instances=instances,
        launches=tuple(
            launch
            if launch.label in observation.unconfirmed or not state.standing(launch.offer.offer.host).listed
            else replace(launch, absences=launch.absences + 1)
            for launch in launches.values()
        ),
        departures=tuple(d for d in state.departures if not (d.gone_at and d.instance_id in instances)),
        records=records,
        bids=tallied(state.bids, bids, 0.0 if span.all_stopped else span.watched),
        failed_startups=failed_startups,
        proven_images=proven_images,
        unanswered_starts=tuple(
            id for id in state.unanswered_starts if id in instances and instances[id].stage is Stage.QUEUED
        ),
        proven=with_matches(state.proven, instances.values(), observation.probes),
        orders=_open_orders(state, instances) if state.orders or state.closing else state.orders,
    )


def _adopted(rental: Rental, launch: Launch | None, now: float) -> Instance:
    if launch is None:
        return Instance(rental, Stage.STARTING, min(rental.rented_at, now))
    expected_at = launch.at + launch.offer.startup
    return Instance(
        rental,
        Stage.STARTING,
        launch.at,
        launch.offer.rate,
        expected_at,
        launch.image,
        settings=launch.settings,
        pinned=launch.pinned,
    )


def _open_orders(state: FleetState, instances: Mapping[int, Instance]) -> Mapping[int, Order]:
    everything = {i.id: Order() for i in instances.values() if state.closing and not i.pinned}
    return everything | {
        id: order for id, order in state.orders.items() if not _has_lapsed(order, instances[id])
    }


def _has_lapsed(order: Order, instance: Instance) -> bool:
    if order.action is Action.RESTART:
        return instance.stage in AT_REST
    return order.action is Action.STOP and instance.stage is Stage.STOPPED


def _recorded(
    records: Mapping[int, TrackRecord], old: Instance, new: Instance, now: float
) -> Mapping[int, TrackRecord]:
    record = record_of(records, new.host, new.machine)
    errors = new.worker.errors_last_hour if new.worker else None
    errors = record.errors if errors is None else errors
    same_rate = abs((record.rate or 0.0) - (new.measured_rate or 0.0)) <= RATE_CHANGE_WORTH_NOTING * new.rate
    if old.has_served and same_rate and errors == record.errors:
        return records
    if not old.has_served:
        record = replace(record, startups=record.startups + 1)
        if old.phases_seen and not (old.may_have_served or old.was_stopped):  # its first startup, seen whole
            took = now - min(new.rental.rented_at, old.stage_since)  # the provider's clock may be ahead
            record = replace(record, startup_seconds=took, download_mbps=new.host.download_mbps)
    host = new.host
    if (record.gpu_name, record.num_gpus, record.ram_gib) != (host.gpu_name, host.num_gpus, host.ram_gib):
        record = replace(record, bench_rate=None, delivered_rate=None)  # they were of another shape
    record = replace(
        record,
        gpu_name=host.gpu_name,
        num_gpus=host.num_gpus,
        ram_gib=host.ram_gib,
        used_at=now,
        bench_rate=new.bench_rate or record.bench_rate,
        delivered_rate=record.delivered_rate if new.delivered_rate is None else new.delivered_rate,
        errors=errors,
        dlperf=host.dlperf,
    )
    # A speed is one machine's, so its pool learns only of startups.
    if host.is_anonymous and not old.has_served:
        pool = record_of(records, host)
        seconds = record.startup_seconds or pool.startup_seconds
        pool = replace(pool, startups=pool.startups + 1, startup_seconds=seconds, used_at=now)
        records = {**records, host.machine_id: pool}
    return bounded({**records, new.machine: record})
