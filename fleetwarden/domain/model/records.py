"""Track records: what each machine did when we rented it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from fleetwarden.domain.model.market import FIRST_PROVIDER, Host
from fleetwarden.domain.model.units import MINUTE

MOST_RECORDS = 150
MOST_BANS = 100
POOL_RESTS = 30 * MINUTE  # or the next launch might get the same machine, or again find none


@dataclass(frozen=True, slots=True)
class TrackRecord:
    gpu_name: str = ""
    num_gpus: int = 1
    ram_gib: float = 0.0
    used_at: float = 0.0
    startups: int = 0  # that ended in service
    startup_seconds: float | None = None
    bench_rate: float | None = None
    delivered_rate: float | None = None
    errors: int = 0  # failed jobs in its last measured hour
    failures: int = 0
    failed_at: float | None = None
    banned: bool = False
    dlperf: float = 0.0
    download_mbps: float | None = None  # as advertised, when `startup_seconds` was measured
    provider: str = FIRST_PROVIDER
    pooled: bool = False
    declined_at: float | None = None  # when the pool last had nothing to rent

    @property
    def rate(self) -> float | None:
        return self.bench_rate if self.delivered_rate is None else self.delivered_rate

    def avoided(self, now: float, per_failure: float) -> bool:
        return self.banned or now < self.avoided_until(per_failure)

    def avoided_until(self, per_failure: float) -> float:
        # One bad machine says little about its pool.
        for_pool = max(POOL_RESTS, per_failure * (self.failures - self.startups - 1))
        waits = (
            (self.failed_at, for_pool if self.pooled else per_failure * self.failures),
            (self.declined_at, POOL_RESTS),
        )
        return max([at + wait for at, wait in waits if at is not None], default=0.0)


def record_of(records: Mapping[int, TrackRecord], host: Host, machine: int = 0) -> TrackRecord:
    """`machine` is an instance's, which in a pool has a record of its own."""
    new = TrackRecord(host.gpu_name, host.num_gpus, host.ram_gib, dlperf=host.dlperf)
    record = records.get(machine or host.machine_id, new)
    return replace(record, provider=host.provider, pooled=host.is_anonymous and not machine)


def bounded(records: Mapping[int, TrackRecord]) -> Mapping[int, TrackRecord]:
    """Forgets the machines unused for longest. A person's ban is never forgotten."""
    if len(records) <= MOST_RECORDS:
        return records
    by_worth = sorted(records.items(), key=lambda item: (item[1].banned, item[1].used_at))
    return dict(by_worth[-MOST_RECORDS:])
