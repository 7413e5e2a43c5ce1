"""The controller's side of the gateway: it writes the list of instances, and reads demand from the counts."""

import asyncio
import statistics
from collections.abc import Collection, Mapping
from dataclasses import replace

from fleetwarden.clients.provider import SshAddress
from fleetwarden.config.settings import Settings
from fleetwarden.demand.base import DemandSource
from fleetwarden.domain.model.demand import Demand
from fleetwarden.domain.model.instances import ACTIVE
from fleetwarden.domain.model.state import FleetState
from fleetwarden.domain.model.text import one_line
from fleetwarden.domain.model.units import HOUR, MINUTE
from fleetwarden.errors import Unavailable
from fleetwarden.gateway.folder import Folder, Report, Route, Slice
from fleetwarden.profiles import Profile

SHORTEST_WINDOW = 20.0
MOST_GROWTH = 2  # Requests pile up without end at an overloaded fleet, so their number says too much
SLIVER = 0.05  # of an instance. A need for that much is enough to rent one, or keep one
CORDON_TRIES, CORDON_PAUSE = 20, 0.1


class GatewayDemand(DemandSource):
    """If demand.source is another, that gives the target. The gateway still says who holds what."""

    def __init__(self, settings: Settings, profile: Profile, source: DemandSource) -> None:
        self._settings, self._profile, self._source = settings, profile, source
        self._folder = Folder(settings.fleet.name)

    async def read(self, instance_ids: Collection[int]) -> Demand:
        seen = measured(self._report(), self._folder.routes() or {}, self._settings, self._profile)
        workers = {id: worker for id, worker in (seen.workers or {}).items() if id in instance_ids}
        asked = seen if self._settings.demand.source == "gateway" else await self._source.read(instance_ids)
        return replace(seen, workers=workers, target_per_hour=asked.target_per_hour)

    def route(self, state: FleetState, addresses: Mapping[int, tuple[SshAddress, ...]]) -> None:
        """An instance that is leaving stays on the list, so that its requests in hand can finish."""
        if state.dry_run or not state.listing_known:
            return
        known = {id: route.addresses for id, route in (self._folder.routes() or {}).items()} | {**addresses}
        self._write(
            {
                id: Route(known[id], each.host_key, each.rate, each.accepting)
                for id, each in state.instances.items()
                if each.stage in ACTIVE and each.host_key and known.get(id) and not each.failed
            }
        )

    async def cordon(self, instance_id: int, cordoned: bool) -> None:
        """The next `route` would do this too, but only after the round's other actions."""
        routes = self._folder.routes() or {}
        if instance_id in routes:
            self._write(routes | {instance_id: replace(routes[instance_id], accepting=not cordoned)})

    async def drain(self, instance_id: int) -> bool:
        """Cordons it, and says whether it is soon without a request."""
        await self.cordon(instance_id, True)
        for _ in range(CORDON_TRIES):
            worker = self._report().workers.get(instance_id)
            if worker is None or (worker.cordoned and not worker.held):
                return True
            await asyncio.sleep(CORDON_PAUSE)
        return False

    async def aclose(self) -> None:
        await self._source.aclose()

    def _report(self) -> Report:
        if report := self._folder.report():
            return report
        raise Unavailable(
            f"No gateway reports to {self._folder.path}. `fleetwarden run` starts one, and "
            "`fleetwarden gateway` says why it cannot."
        )

    def _write(self, routes: Mapping[int, Route]) -> None:
        try:
            self._folder.write_routes(routes)
        except OSError as error:
            raise Unavailable(f"Cannot write to {self._folder.path}: {error.strerror}.") from None


def measured(report: Report, routes: Mapping[int, Route], settings: Settings, profile: Profile) -> Demand:
    """The fleet is sized by the requests in hand, which grow with their number and with their length."""
    assert settings.gateway
    recent, seconds = _last(report, max(2 * settings.fleet.round_interval, SHORTEST_WINDOW))
    arrivals, in_hand = sum(s.arrivals for s in recent), sum(s.request_seconds for s in recent) / seconds
    reached = sum(not worker.cordoned for worker in report.workers.values())
    instances = min(in_hand / (settings.gateway.concurrency or profile.concurrency), MOST_GROWTH * reached)
    pending = report.waiting + sum(s.turned_away for s in recent)
    if arrivals or report.traffic.in_hand:
        # While requests find no instance, the load is unknown, and the fleet keeps what it has.
        kept = sum(route.accepting for route in routes.values()) if pending else 0
        instances = max(instances, max(kept, 1) - 1 + SLIVER)
    guess = settings.workload.jobs_per_hour
    rates = [route.rate for route in routes.values() if route.rate]
    target = instances * statistics.fmean(rates or [guess or profile.expect.rate_by_ram[0][1]])
    counts_requests = profile.expect.unit in ("job", "request")

    def throughput(window: float) -> float:
        return sum(s.successes for s in _last(report, window)[0]) * HOUR / window if counts_requests else 0.0

    lost = [f"The gateway cannot reach instance {id}. {why}" for id, why in report.troubles.items()]
    return Demand(
        target_per_hour=max(target, arrivals * HOUR / seconds if guess and counts_requests else 0.0),
        pending=pending,
        running=sum(worker.held for worker in report.workers.values()),
        throughput_15m=throughput(15 * MINUTE),
        throughput_1h=throughput(HOUR),
        can_cordon=True,
        workers=report.workers,
        note=one_line(" ".join(lost), 400),
        traffic=report.traffic,
    )


def _last(report: Report, window: float) -> tuple[list[Slice], float]:
    """The slices that began in the window, and how long they lasted."""
    slices = [each for each in report.slices if each.began_at >= report.at - window]
    return slices, max(report.at - slices[0].began_at, SHORTEST_WINDOW)
