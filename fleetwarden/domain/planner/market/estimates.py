"""What a machine is expected to deliver, and what a proof on it costs."""

import math
from collections.abc import Mapping, Sequence
from functools import cache, partial
from operator import attrgetter
from statistics import median_low
from typing import ClassVar
from zlib import crc32

from fleetwarden.domain.gate.budget import download_fee
from fleetwarden.domain.model.instances import MOST_BELIEVED_SPEEDUP, Instance, Stage, Witness
from fleetwarden.domain.model.market import Host, Offer, RankedOffer, as_bid
from fleetwarden.domain.model.policy import Policy, Workload
from fleetwarden.domain.model.records import TrackRecord
from fleetwarden.domain.model.state import FleetState
from fleetwarden.domain.model.units import HOUR, MEGABITS_PER_GB, MINUTE

PROFILE_WEIGHT = 0.5  # the profile's rate counts as this many measured machines of each GPU model
DELIVERED_BANDWIDTH = 0.5  # of what a host advertises
UNSTATED_MBPS = 500.0
STARTUP_RISK = 0.1  # for a machine that has not yet started for us
SLOWEST = 0.01  # of the profile's rate; keeps a measured zero out of logarithms and divisions
MOST_GPU_FACTOR = 4.0  # the provider's score is a general benchmark, not our workload
MOST_REMEMBERED = 2000
RECENT_STARTUPS = 12
OVERDUE = 5 * MINUTE  # a late startup is always expected this far ahead

Kind = tuple[str, int, bool]


class Appraiser:
    """Estimates from a machine's own track record, else from machines with the same GPU."""

    _latest: ClassVar["Appraiser | None"] = None

    @classmethod
    def of(cls, records: Mapping[int, TrackRecord], policy: Policy) -> "Appraiser":
        """Reuses the last one, with its caches, while the records and the policy are the same."""
        latest = cls._latest
        if latest is None or latest._records is not records or latest._policy != policy:
            latest = cls._latest = cls(records, policy)
        return latest

    def __init__(self, records: Mapping[int, TrackRecord], policy: Policy) -> None:
        self._records, self._policy, self._workload = records, policy, policy.workload
        self._horizon = policy.tuning.horizon / HOUR
        self._profile_rate = cache(partial(profile_rate, policy.workload))
        self._appraised: dict[int, RankedOffer] = {}
        self._bids: dict[int, RankedOffer | None] = {}
        self._ranked_from: tuple[Sequence[Offer], set[int]] = ((), set())
        self._ranking: list[RankedOffer] = []
        self._blemished: dict[int, TrackRecord] = {}  # the few that `ranked` may have to avoid
        self._claims: dict[Kind, list[tuple[float, int]]] = {}  # by GPU: speed and machine
        for machine_id, record in records.items():
            if record.banned or record.avoided_until(policy.safety.avoid_failed_for):
                self._blemished[machine_id] = record
            if record.rate is not None:
                speed = max(record.rate / self._profile_rate(record.ram_gib, record.dlperf), SLOWEST)
                self._claims.setdefault(self._kind(record), []).append((speed, machine_id))
        self._slowness = _usual_slowness(records, policy.workload)
        self._liars: set[int] = set()  # machines that claim far more than two or more others with their GPU
        for claims in self._claims.values():
            claims.sort(reverse=True)
            if len(claims) > 2 and claims[0][0] > MOST_BELIEVED_SPEEDUP * claims[1][0]:
                self._liars.add(claims[0][1])
        self._speeds = {
            gpu: _usual_speed([speed for speed, _ in claims]) for gpu, claims in self._claims.items()
        }

    def _kind(self, of: Host | TrackRecord) -> Kind:
        """A speed is a share of the profile's rate, which means another thing for a GPU without a score."""
        return of.gpu_name, of.num_gpus, bool(of.dlperf and self._workload.dlperf)

    def rate(self, host: Host) -> float:
        """A machine's own record counts as far as the profile or another machine bears it out."""
        record = self._records.get(host.machine_id)
        if record is None or record.rate is None:
            return self.rate_of_its_kind(host)
        by_profile, witness = self._profile_rate(host.ram_gib, host.dlperf), self.witness(host)
        speed = max(record.rate / self._profile_rate(record.ram_gib, record.dlperf or host.dlperf), SLOWEST)
        return min(speed * by_profile, max(by_profile, witness.rate if witness else 0.0))

    def rate_of_its_kind(self, host: Host) -> float:
        speed = self._speeds.get(self._kind(host), 1.0)
        return speed * self._profile_rate(host.ram_gib, host.dlperf)

    def witness(self, host: Host, machine: int = 0) -> Witness | None:
        for speed, machine_id in self._claims.get(self._kind(host), ()):
            if machine_id != (machine or host.machine_id):
                return Witness(machine_id, round(speed * self._profile_rate(host.ram_gib, host.dlperf), 1))
        return None

    def startup(self, host: Host) -> float:
        record = self._records.get(host.machine_id)
        if record and record.startup_seconds is not None:
            return record.startup_seconds
        return self._slowness * _profile_startup(self._workload, host.download_mbps)

    def entry_cost(self, host: Host, startup: float) -> float:
        """The dollars that it takes to bring it into service, failed tries included."""
        record = self._records.get(host.machine_id)
        success = 1 - STARTUP_RISK
        if record:
            success = (record.startups + success) / (record.startups + record.failures + 1)
        one_try = host.price_per_hour * startup / HOUR + download_fee(host, self._policy)
        return one_try / (success * max(host.reliability, 0.5))

    def appraise(self, offer: Offer) -> RankedOffer:
        known = self._appraised.get(offer.id)
        if known is None or known.offer is not offer:
            known = self._appraised[offer.id] = self._appraise(offer)
            self._bids.pop(offer.id, None)
        return known

    def appraise_bid(self, offer: Offer) -> RankedOffer | None:
        """An appraised offer on a bid, as if that were never outbid."""
        if offer.id not in self._bids:
            bid = as_bid(offer)
            self._bids[offer.id] = self._appraise(bid) if bid else None
        return self._bids[offer.id]

    def _appraise(self, offer: Offer) -> RankedOffer:
        host = offer.host
        rate, startup = self.rate(host), self.startup(host)
        per_hour = host.price_per_hour + self.entry_cost(host, startup) / self._horizon
        return RankedOffer(offer, rate, startup, per_hour / rate)

    def ranked(self, state: FleetState, offers: Sequence[Offer]) -> list[RankedOffer]:
        """The best offer of each machine that we may rent, cheapest per proof first."""
        rented = [i.rental.host for i in state.instances.values()] + [
            x.offer.offer.host for x in state.launches
        ]
        taken = {host.machine_id for host in rented if not host.is_anonymous} | self._liars
        per_failure = self._policy.safety.avoid_failed_for
        taken.update([id for id, record in self._blemished.items() if record.avoided(state.now, per_failure)])
        if (offers, taken) != self._ranked_from:
            self._ranked_from, self._ranking = (tuple(offers), taken), self._rank(offers, taken)
        return list(self._ranking)

    def _rank(self, offers: Sequence[Offer], taken: set[int]) -> list[RankedOffer]:
        if len(self._appraised) > MOST_REMEMBERED:
            self._appraised.clear()
            self._bids.clear()
        appraised = [self.appraise(offer) for offer in offers if offer.host.machine_id not in taken]
        appraised.sort(key=attrgetter("cost_per_proof"))
        best: dict[int, RankedOffer] = {}
        for candidate in appraised:
            best.setdefault(candidate.offer.host.machine_id, candidate)
        return list(best.values())

    def time_to_serve(self, instance: Instance) -> float:
        """From a start or a restart. One that has never served must go through its whole startup."""
        return self._workload.resume if instance.has_served else self.startup(instance.host)

    def ready_in(self, instance: Instance, now: float) -> float:
        if instance.stage is Stage.SERVING:
            return 0.0
        takes = self.time_to_serve(instance)
        return max(instance.stage_since + takes - now, min(takes, OVERDUE))


def _usual_speed(speeds: Sequence[float]) -> float:
    """A median, which no one host can raise, drawn toward the profile while few have been measured."""
    middle = median_low(speeds) if len(speeds) > 1 else min(speeds[0], 1.0)
    return math.pow(middle, len(speeds) / (len(speeds) + PROFILE_WEIGHT))


def _usual_slowness(records: Mapping[int, TrackRecord], workload: Workload) -> float:
    """Recent startups over the profile's. The profile has a vote, so no one host can raise the median."""
    ratios = [
        (record.used_at, record.startup_seconds / _profile_startup(workload, record.download_mbps))
        for record in records.values()
        if record.startup_seconds is not None and record.download_mbps is not None
    ]
    return median_low([1.0, *[ratio for _, ratio in sorted(ratios)[-RECENT_STARTUPS:]]])


def _profile_startup(workload: Workload, advertised_mbps: float) -> float:
    mbps = (advertised_mbps or UNSTATED_MBPS) * DELIVERED_BANDWIDTH
    return max(workload.boot + workload.download_gb * MEGABITS_PER_GB / mbps + workload.warmup, 1.0)


def estimates_digest(workload: Workload) -> str:
    return f"{crc32(repr((workload.rate_by_ram, workload.dlperf)).encode()):08x}"


def profile_rate(workload: Workload, ram_gib: float, dlperf: float = 0.0) -> float:
    by_gpu = dlperf / workload.dlperf if dlperf and workload.dlperf else 1.0
    return _rate_by_ram(workload, ram_gib) * min(max(by_gpu, 1 / MOST_GPU_FACTOR), MOST_GPU_FACTOR)


def _rate_by_ram(workload: Workload, ram_gib: float) -> float:
    """Between the profile's points, on a straight line: real hosts report 251 GiB for a nominal 256."""
    below, rate_below = workload.rate_by_ram[0]
    for above, rate_above in workload.rate_by_ram:
        if below < ram_gib < above:
            return rate_below + (rate_above - rate_below) * (ram_gib - below) / (above - below)
        if ram_gib >= above:
            below, rate_below = above, rate_above
    return rate_below


def running_cost(instance: Instance) -> float:
    """Dollars a proof while it is kept busy."""
    rate = instance.rate
    return instance.rental.host.price_per_hour / rate if rate > 0 else math.inf
