"""What a machine is expected to deliver, and what a proof on it costs."""

import math
from collections.abc import Mapping, Sequence

from fleetwarden.domain.instances import MOST_BELIEVED_SPEEDUP, Instance, Stage
from fleetwarden.domain.market import Host, Offer, RankedOffer
from fleetwarden.domain.policy import Policy, Workload
from fleetwarden.domain.records import TrackRecord
from fleetwarden.domain.state import FleetState
from fleetwarden.domain.units import HOUR, MINUTE

PROFILE_WEIGHT = 0.3  # the profile's rate counts as this many measured machines of each GPU model
DELIVERED_BANDWIDTH = 0.5  # of what a host advertises
UNSTATED_MBPS = 500.0
STARTUP_RISK = 0.1  # for a machine that has not yet started for us
SLOWEST = 0.01  # of the profile's rate; keeps a measured zero out of logarithms and divisions
OVERDUE = 5 * MINUTE


class Appraiser:
    """Estimates from a machine's own track record, else from machines with the same GPU."""

    def __init__(self, records: Mapping[int, TrackRecord], policy: Policy) -> None:
        self._records = records
        self._workload = policy.workload
        self._horizon = policy.tuning.horizon
        logs: dict[tuple[str, int], list[float]] = {}
        for record in records.values():
            if (rate := record.rate) is not None:
                speed = rate / profile_rate(policy.workload, record.ram_gib)
                believed = min(max(speed, SLOWEST), MOST_BELIEVED_SPEEDUP)
                logs.setdefault((record.gpu_name, record.num_gpus), []).append(math.log(believed))
        self._speeds = {gpu: math.exp(sum(ls) / (len(ls) + PROFILE_WEIGHT)) for gpu, ls in logs.items()}

    def rate(self, host: Host) -> float:
        expected = profile_rate(self._workload, host.ram_gib)
        record = self._records.get(host.machine_id)
        if record and record.rate is not None:
            speed = record.rate / profile_rate(self._workload, record.ram_gib)
            return expected * min(max(speed, SLOWEST), MOST_BELIEVED_SPEEDUP)
        return expected * self._speeds.get((host.gpu_name, host.num_gpus), 1.0)

    def startup(self, host: Host) -> float:
        record = self._records.get(host.machine_id)
        if record and record.startup_seconds is not None:
            return record.startup_seconds
        mbps = (host.download_mbps or UNSTATED_MBPS) * DELIVERED_BANDWIDTH
        return self._workload.boot + self._workload.download_gb * 8000 / mbps + self._workload.warmup

    def entry_cost(self, host: Host) -> float:
        """The dollars that it takes to bring it into service, failed tries included."""
        record = self._records.get(host.machine_id)
        startups, failures = (record.startups, record.failures) if record else (0, 0)
        success = (startups + 1 - STARTUP_RISK) / (startups + failures + 1) * max(host.reliability, 0.5)
        return (
            host.price_per_hour * self.startup(host) / HOUR + download_fee(host, self._workload)
        ) / success

    def cost_per_proof(self, host: Host) -> float:
        return (host.price_per_hour + self.entry_cost(host) * HOUR / self._horizon) / self.rate(host)

    def appraise(self, offer: Offer) -> RankedOffer:
        host = offer.host
        return RankedOffer(offer, self.rate(host), self.startup(host), self.cost_per_proof(host))

    def ready_in(self, instance: Instance, now: float) -> float:
        if instance.stage is Stage.SERVING:
            return 0.0
        takes = self._workload.resume if instance.has_served else self.startup(instance.host)
        return max(instance.stage_since + takes - now, min(takes, OVERDUE))


def profile_rate(workload: Workload, ram_gib: float) -> float:
    """Between the profile's points, on a straight line: real hosts report 251 GiB for a nominal 256."""
    below, rate_below = workload.rate_by_ram[0]
    for above, rate_above in workload.rate_by_ram:
        if below < ram_gib < above:
            return rate_below + (rate_above - rate_below) * (ram_gib - below) / (above - below)
        if ram_gib >= above:
            below, rate_below = above, rate_above
    return rate_below


def download_fee(host: Host, workload: Workload) -> float:
    return host.download_cost_per_gb * workload.download_gb


def running_cost(instance: Instance) -> float:
    """Dollars a proof while it is kept busy."""
    return instance.host.price_per_hour / instance.rate if instance.rate > 0 else math.inf


def ranked(
    state: FleetState, offers: Sequence[Offer], appraiser: Appraiser, policy: Policy
) -> list[RankedOffer]:
    """The best offer of each machine that we may rent, cheapest per proof first."""
    taken = {instance.host.machine_id for instance in state.instances.values()}
    taken.update(launch.offer.offer.host.machine_id for launch in state.launches)
    per_failure = policy.safety.avoid_failed_for
    taken.update(id for id, record in state.records.items() if record.avoided(state.now, per_failure))
    best: dict[int, RankedOffer] = {}
    appraised = (appraiser.appraise(offer) for offer in offers if offer.host.machine_id not in taken)
    for candidate in sorted(appraised, key=lambda candidate: candidate.cost_per_proof):
        best.setdefault(candidate.offer.host.machine_id, candidate)
    return list(best.values())
