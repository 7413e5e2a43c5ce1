"""What one more round of observation does to one instance."""

from dataclasses import replace

from fleetwarden.domain.events.bids import is_outbid
from fleetwarden.domain.events.leases import as_read
from fleetwarden.domain.events.progress import MOST_MARKS, Span, watched
from fleetwarden.domain.events.work import has_worked_since, workless_for
from fleetwarden.domain.model.actions import Action
from fleetwarden.domain.model.demand import Worker
from fleetwarden.domain.model.health import Probe, Watch, shows_progress
from fleetwarden.domain.model.instances import AT_REST, Instance, Meter, Stage
from fleetwarden.domain.model.market import NO_CONTAINER_YET, Rental, RentalStatus
from fleetwarden.domain.model.units import HOUR, MEGABITS_PER_GB, MINUTE

SUSTAINED_DOWNLOAD = 15 * MINUTE
SUSTAINED_WORK = HOUR
METER_MEMORY = 3 * HOUR
RECOVERED_AFTER = 6 * HOUR  # of service, after which its restarts are forgotten


def tracked(old: Instance, rental: Rental, probe: Probe | None, span: Span) -> Instance:
    workers = span.demand.workers if span.demand else None
    worker = workers.get(rental.id) if workers else None
    seen = probe if probe and not probe.error else None
    outbid = is_outbid(old, rental, all_stopped=span.all_stopped)
    if outbid != old.outbid:
        old = _outbid(old) if outbid else _back(old, span.now)
    stage = Stage.QUEUED if outbid else _stage(old, rental, seen, worker)
    serving, same_stage = stage is Stage.SERVING, stage is old.stage
    at_rest = stage in AT_REST
    new_phase = seen is not None and seen.phase not in old.phases_seen
    progress = seen is not None and shows_progress(seen, old.watch.phase, old.watch.marks, old.phases_seen)
    meter = _metered(old, seen, span) if same_stage and not new_phase else Meter()
    working = serving and seen is not None and not seen.warning
    stage_since = old.stage_since if same_stage else span.now
    stop_took_hold = stage is Stage.STOPPED and old.leaving is not None and old.leaving.action is Action.STOP
    runs_again = rental.holds_gpu and (old.intent is Action.START or not old.leaving)
    stopped_by_another = stage is Stage.STOPPED and old.intent is None
    lost_unseen = rental.host.interruptible and not span.watched  # it may have served, and been outbid
    stayed_idle = old.rental.gpu_idle and rental.gpu_idle and not at_rest
    worked = not at_rest and has_worked_since(old, seen, worker, span)
    # An earlier controller's cordon is ours to lift. A later one is a person's, as one beside a pin may be.
    if old.may_inherit_cordon and not old.pinned and worker and span.demand and span.demand.can_cordon:
        old = replace(
            old, may_inherit_cordon=False, cordoned_at=span.now if worker.cordoned else old.cordoned_at
        )
    new = replace(
        old,
        rental=rental,
        stage=stage,
        stage_since=stage_since,
        intent=None if runs_again else old.intent,
        parked=None if runs_again else old.parked,
        interrupted=not rental.holds_gpu and (old.interrupted or stopped_by_another),
        counted_rate=max(old.counted_rate, (worker.completed_last_hour or 0.0) if worker else 0.0),
        # A busy GPU passes for work while nothing else is seen, but it may have been the startup.
        worked_at=span.now if worked else 0.0 if seen and not old.has_served else old.worked_at,
        standing_by=working and not (span.demand and span.demand.pending),
        was_stopped=old.was_stopped or stage is Stage.STOPPED or lost_unseen,
        seen_until_stop=old.seen_until_stop and not (stopped_by_another or lost_unseen),
        asked_back=old.asked_back and outbid,
        gpu_idle_for=old.gpu_idle_for + span.watched if stayed_idle else 0.0,
        declined_starts=0 if rental.holds_gpu else old.declined_starts,
        bench_rate=seen.bench_rate if seen and seen.bench_rate else old.bench_rate,
        meter=meter,
        delivered_rate=_sustained(meter, SUSTAINED_WORK, HOUR, old.delivered_rate)
        if serving
        else old.delivered_rate,
        download_mbps=_sustained(meter, SUSTAINED_DOWNLOAD, MEGABITS_PER_GB, None)
        if stage is Stage.STARTING
        else None,
        has_served=old.has_served or serving,
        # `proven`, `watch` and `lease` keep what is left out of the probe.
        probe=replace(probe, matched=(), marks={}, lease=None) if probe else None,
        lease=as_read(old.lease, seen.lease if seen else None),
        worker=worker,
        watch=watched(old, rental, seen, worker, stage, progress, span),
        phases_seen=(*old.phases_seen, seen.phase)[-MOST_MARKS:] if seen and new_phase else old.phases_seen,
        progressed_at=span.now if progress else old.progressed_at,
        blind_since=None
        if seen or at_rest or rental.status in NO_CONTAINER_YET
        else old.blind_since or span.now,
        host_key=old.host_key or (probe.host_key if probe else None),
        listed=True,
        outbid=outbid,
        diagnosis=None if old.stage in AT_REST and not at_rest else old.diagnosis,
        outlived_fault=None if worked or (progress and not old.has_served) else old.outlived_fault,
        leaving=None if stop_took_hold else old.leaving,
        restarts=0 if worked and span.now - stage_since > RECOVERED_AFTER else old.restarts,
    )
    if at_rest:
        new = with_what_its_disk_keeps(new)
    idle = workless_for(old, new, span)
    return new if idle == new.workless_for else replace(new, workless_for=idle)


def with_what_its_disk_keeps(instance: Instance) -> Instance:
    """After a stop or a restart. If that erases the disk, the whole startup lies ahead again."""
    if instance.host.keeps_disk:
        return instance
    return replace(instance, has_served=False, was_stopped=True, phases_seen=(), watch=Watch(), worked_at=0.0)


def _outbid(old: Instance) -> Instance:
    """What looked like a failure just before may have been the provider ending its processes."""
    return replace(old, diagnosis=None, times_outbid=old.times_outbid + 1)


def _back(old: Instance, now: float) -> Instance:
    """A startup is due later by the time that it was out. One that has served needs only to resume."""
    if old.has_served or old.expected_at is None:
        return replace(old, expected_at=None)
    return replace(old, expected_at=max(old.expected_at + now - old.stage_since, now))


def _stage(old: Instance, rental: Rental, seen: Probe | None, worker: Worker | None) -> Stage:
    if not rental.holds_gpu:
        # After `resources_unavailable` the start stays queued, whatever the listing calls it.
        if old.intent is Action.START:
            return Stage.QUEUED
        if not rental.wants_gpu:
            return Stage.STOPPED
        if rental.status in (RentalStatus.EXITED, RentalStatus.STOPPED):
            return Stage.QUEUED
    if seen is not None:
        return Stage.SERVING if seen.serving else Stage.STARTING
    if old.stage in (Stage.SERVING, Stage.DESTROYING) and old.has_served:
        return Stage.SERVING
    return (
        Stage.SERVING
        if worker and rental.status == RentalStatus.RUNNING and (worker.held or not old.phases_seen)
        else Stage.STARTING
    )


def _metered(old: Instance, seen: Probe | None, span: Span) -> Meter:
    before = old.probe
    if seen is None or before is None or before.error or not span.watched:
        return old.meter
    if seen.serving:
        at_full_load = span.backlogged and seen.busy and before.busy and old.cordoned_at is None
        if (
            not at_full_load
            or seen.completed is None
            or before.completed is None
            or seen.completed < before.completed
        ):
            return old.meter
        done: float = seen.completed - before.completed
    else:
        # A download that stands still is hashing or stalled. Neither says anything about its speed.
        done = (seen.downloaded_gb or 0.0) - (before.downloaded_gb or 0.0)
        if done <= 0 or before.downloaded_gb is None:
            return old.meter
    seconds = old.meter.seconds + span.watched
    kept = min(1.0, METER_MEMORY / seconds)
    return Meter(round((old.meter.amount + done) * kept, 3), seconds * kept)


def _sustained(meter: Meter, long_enough: float, scale: float, otherwise: float | None) -> float | None:
    return round(meter.amount / meter.seconds * scale, 1) if meter.seconds >= long_enough else otherwise
