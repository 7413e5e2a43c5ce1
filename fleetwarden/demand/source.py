"""Where the fleet learns how much work there is, and tells workers to take no more."""

from collections.abc import Collection

from fleetwarden.clock import Clock
from fleetwarden.config.demand import DemandSettings
from fleetwarden.config.environment import Secrets
from fleetwarden.demand.base import DemandSource
from fleetwarden.demand.document import HttpDemand
from fleetwarden.demand.prometheus import PrometheusDemand
from fleetwarden.domain.model.demand import Demand
from fleetwarden.errors import AccessDenied


class FixedDemand(DemandSource):
    def __init__(self, target_per_hour: float) -> None:
        self._demand = Demand(target_per_hour=target_per_hour)

    async def read(self, instance_ids: Collection[int]) -> Demand:
        return self._demand


class _DryRun(DemandSource):
    """Reads are unchanged, `can_cordon` too, so that a dry run decides as a real one would."""

    def __init__(self, source: DemandSource) -> None:
        self._source = source

    async def read(self, instance_ids: Collection[int]) -> Demand:
        return await self._source.read(instance_ids)

    async def cordon(self, instance_id: int, cordoned: bool) -> None:
        raise AccessDenied("A dry run changes no cordon. Run without --dry-run to act.")

    async def aclose(self) -> None:
        await self._source.aclose()


def open_demand_source(
    settings: DemandSettings, secrets: Secrets, clock: Clock, *, read_only: bool = False, tunnel: bool = False
) -> DemandSource:
    """Connects to nothing yet. `tunnel` says that instances reach the source through workload.tunnel."""
    source = _open(settings, secrets, clock, tunnel)
    return _DryRun(source) if read_only else source


def _open(settings: DemandSettings, secrets: Secrets, clock: Clock, tunnel: bool) -> DemandSource:
    """Client libraries take a while to import, so each is imported only for its own source."""
    match settings.source:
        case "fixed" | "gateway":  # `GatewayDemand` takes the second one's place
            return FixedDemand(settings.target_per_hour)
        case "curio":
            from fleetwarden.demand.curio import CurioDemand

            return CurioDemand(settings.curio, secrets.curio_db_password, clock, tunnel=tunnel)
        case "http":
            assert settings.url
            return HttpDemand(settings.url, settings.cordon_url, settings.headers, secrets)
        case "prometheus":
            assert settings.url and settings.query
            return PrometheusDemand(settings.url, settings.query, settings.headers, secrets)
        case "redis":
            from fleetwarden.demand.redis import RedisDemand

            assert settings.url and settings.queue
            return RedisDemand(settings.url, settings.queue, settings.group, secrets, clock)
        case "sql":
            from fleetwarden.demand.sql import SqlDemand

            assert settings.url and settings.query
            return SqlDemand(settings.url, settings.query, secrets)
        case "sqs":
            from fleetwarden.demand.sqs import SqsDemand

            assert settings.url
            return SqsDemand(settings.url, secrets)
