"""The fleet as people see it: the answer to the status query."""

from collections.abc import Mapping
from dataclasses import dataclass

from fleetwarden.domain.events.holds import only_watches
from fleetwarden.domain.events.rollouts import is_outdated
from fleetwarden.domain.model.demand import Traffic
from fleetwarden.domain.model.dialogue import OperatorMessage
from fleetwarden.domain.model.directives import Directive
from fleetwarden.domain.model.forecast import Forecast
from fleetwarden.domain.model.instances import OUTBID, Instance
from fleetwarden.domain.model.market import FIRST_PROVIDER, PublishedPort
from fleetwarden.domain.model.state import Alert, FleetState, Waste
from fleetwarden.domain.model.units import HOUR
from fleetwarden.domain.views.notes import note_on
from fleetwarden.domain.views.rollout import RolloutStatus, rollout_status


@dataclass(frozen=True, slots=True)
class InstanceStatus:
    id: int
    stage: str
    phase: str
    gpu: str
    machine_id: int
    rate: float
    rate_is_measured: bool
    cost_per_hour: float
    age_seconds: float
    pinned: bool
    verdict: str | None
    note: str
    ports: tuple[PublishedPort, ...] = ()
    settings: str = ""  # the digest of the launch settings that it was made with; empty is unknown
    image: str = ""  # the same for the image's name
    outdated: bool | None = None
    bid: float | None = None  # an hour, without the disk. None is on demand
    outbid: bool = False  # its stage is then "queued"
    watcher: str | None = None  # see `Watcher`; None until a probe has renewed its lease
    accepting: bool = False  # a balancer may send it new requests
    provider: str = FIRST_PROVIDER

    @property
    def stage_name(self) -> str:
        return OUTBID if self.outbid else self.stage


@dataclass(frozen=True, slots=True)
class WasteStatus:
    """What instances cost that do not earn their place."""

    dollars: float
    per_hour: float
    limit: float | None
    limit_reached_at: float | None  # at this pace
    instances: tuple[int, ...]


@dataclass(frozen=True, slots=True)
class ReserveStatus:
    """What the planner keeps for jobs that have not come yet. Capacity is in jobs an hour."""

    running: float
    stopped: float
    cost_per_hour: float  # while no job uses it
    on_time: float  # the share of the last days' jobs

    @property
    def line(self) -> str:
        return (
            f"The reserve is {self.running:.0f} an hour running and {self.stopped:.0f} stopped, "
            f"at about ${self.cost_per_hour:.2f}/hr. Lately about {self.on_time:.0%} started in time."
        )


@dataclass(frozen=True, slots=True)
class Status:
    name: str
    paused: bool
    dry_run: bool
    round: int
    observed_at: float
    summary: str
    instances: tuple[InstanceStatus, ...]
    launches: int  # made, and not listed yet
    needed_per_hour: float | None
    holds: tuple[str, ...]  # what keeps the fleet from acting as usual
    alerts: tuple[Alert, ...]
    overrides: Mapping[str, str]
    feedback: tuple[str, ...]
    waste: WasteStatus | None = None
    directives: tuple[Directive, ...] = ()
    messages: tuple[OperatorMessage, ...] = ()  # waiting, standing, and the last that ended
    settings: str = ""  # the digest of the launch settings in force
    image: str = ""
    rollout: RolloutStatus | None = None
    reserve: ReserveStatus | None = None
    not_launching: str | None = None  # why nothing more is launched, while demand is not covered
    gateway: Traffic | None = None


def status_of(state: FleetState) -> Status:
    holds = {
        "paused": state.paused,
        "dry run": state.dry_run,
        "another controller": only_watches(state),
        "shut down" if state.ended else "shutting down": state.closing or state.ended,
        "fleet fault": state.fault is not None,
        "breaker latched": state.breaker_latched_at is not None,
        "model down": state.model_error is not None,
        "demand unknown": state.demand is None and state.now > 0,
        **{f"{name} down": not standing.listed for name, standing in state.accounts.items()},
    }
    return Status(
        name=state.name,
        paused=state.paused,
        dry_run=state.dry_run,
        round=state.round,
        observed_at=state.now,
        summary=state.summary,
        instances=tuple(_instance_status(instance, state) for instance in state.instances.values()),
        launches=len(state.launches),
        needed_per_hour=state.needs[-1].per_hour if state.needs else None,
        holds=tuple(name for name, holding in holds.items() if holding),
        alerts=tuple(state.alerts.values()),
        overrides=state.overrides,
        feedback=state.feedback,
        waste=_waste_status(state.waste) if state.waste else None,
        directives=state.directives,
        messages=state.messages,
        settings=state.launch_settings.digest if state.launch_settings else "",
        image=state.launch_settings.image if state.launch_settings else "",
        rollout=rollout_status(state),
        reserve=_reserve_status(state.outlook),
        not_launching=state.not_launching or None,
        gateway=state.demand.traffic if state.demand else None,
    )


def _reserve_status(outlook: Forecast) -> ReserveStatus | None:
    reserve = outlook.reserve
    if not reserve.kept:
        return None
    return ReserveStatus(reserve.running, reserve.stopped, reserve.cost_per_hour, 1 - outlook.past.late_share)


def _waste_status(waste: Waste) -> WasteStatus:
    reached_at = None
    if waste.limit_reached:
        reached_at = waste.at
    elif waste.limit is not None and waste.per_hour:
        reached_at = waste.at + (waste.limit - waste.dollars) / waste.per_hour * HOUR
    return WasteStatus(waste.dollars, waste.per_hour, waste.limit, reached_at, tuple(waste.held))


def _instance_status(instance: Instance, state: FleetState) -> InstanceStatus:
    return InstanceStatus(
        id=instance.id,
        stage=instance.stage,
        phase=instance.watch.phase,
        gpu=instance.host.gpu_name,
        machine_id=instance.host.machine_id,
        rate=instance.rate,
        rate_is_measured=instance.measured_rate is not None,
        cost_per_hour=instance.cost_per_hour,
        age_seconds=state.now - instance.rental.rented_at,
        pinned=instance.pinned,
        verdict=instance.diagnosis.finding.verdict if instance.diagnosis else None,
        note=note_on(instance, state),
        ports=instance.rental.ports,
        settings=instance.settings,
        image=instance.image,
        outdated=is_outdated(state, instance),
        bid=instance.host.bid,
        outbid=instance.stage_name == OUTBID,
        watcher=instance.lease.watcher or None,
        accepting=instance.accepting,
        provider=instance.host.provider,
    )
