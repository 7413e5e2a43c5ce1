"""A market, a queue of proofs and the rented nodes, with no I/O. Its books are the referee of every test."""

import math
from bisect import bisect_right, insort
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import chain, islice, repeat, starmap
from operator import itemgetter
from random import Random

from fleetwarden.domain.model.units import HOUR, MINUTE
from fleetwarden.sim.world.market import Machine, SimulatedMarket
from fleetwarden.sim.world.node import DOWNLOAD_GB, Auction, Node, Power

EPOCH = 1_767_225_600.0  # 2026-01-01, where simulated time starts unless told otherwise
BENCHMARK = 35 * MINUTE
RESUME = 10 * MINUTE
START_SUCCESS = 0.7
MEAN_LIFE = 150 * HOUR
OUTBID_EVERY = 24 * HOUR
OUTBID_FOR = 4 * HOUR
PROOF_LATENCY = 3 * MINUTE
MOST_HELD = 10
DEREGISTERED_AFTER = 10 * MINUTE

# Proofs that have arrived in all, by seconds since the start.
Arrivals = Callable[[float], float]


def steady(per_hour: float) -> Arrivals:
    return lambda seconds: per_hour * seconds / HOUR


@dataclass(frozen=True, slots=True)
class NodeRemoval:
    """A stop or a destroy, with the truth about the node at that moment."""

    node_id: int
    at: float
    destroyed: bool
    dead: bool
    ready: bool
    was_on: bool
    held: int


@dataclass(slots=True)
class Books:
    cost: float = 0.0
    arrived: int = 0
    started: int = 0
    on_time: int = 0
    lost: int = 0  # held by a working node when it was stopped, rebooted or destroyed
    peak_cost_per_hour: float = 0.0
    peak_instances: int = 0
    labels: list[str] = field(default_factory=list)  # one for each rental
    removals: list[NodeRemoval] = field(default_factory=list)
    reboots: int = 0
    outbid: int = 0
    self_stops: list[tuple[int, float]] = field(default_factory=list)  # by watchers: the node, and when
    requeued: int = 0  # held by a node when it was outbid


class World:
    def __init__(
        self,
        seed: int = 0,
        arrivals: Arrivals = lambda _: 0.0,
        *,
        start: float = EPOCH,
        market: SimulatedMarket | None = None,
        faults: bool = True,
        startup_scale: float = 1.0,
        startup_factor: float = 1.0,
        failure_factor: float = 1.0,
        outbid_every: float = OUTBID_EVERY,
    ) -> None:
        """`startup_scale` shortens startups and proofs, for runs on the real clock.

        `startup_factor` multiplies only the time to boot, download and benchmark. `failure_factor`
        multiplies the share of broken machines, in any `market`, and the failure rate of running ones.
        """
        self.now = self.start = start
        self.market = market or SimulatedMarket(seed, start)
        self.market.scale_broken_share(failure_factor, Random(f"broken {seed}"))
        self.nodes: dict[int, Node] = {}
        self.books = Books()
        self.queue: deque[tuple[float, int]] = deque()  # arrival time and count, oldest first
        self.pending = 0
        self.recent: deque[tuple[float, int]] = deque()  # proofs started in the last hour, by step
        self.arrivals = arrivals
        self.outage: tuple[float, float] | None = None  # of the database
        self.credit = 1000.0  # less `books.cost`
        self.max_wait = 4 * HOUR
        self.step = MINUTE
        self.start_success = START_SUCCESS
        self.outbid_every = outbid_every  # on average
        self.outbid_for = OUTBID_FOR  # on average
        self._seed = seed
        self._faults = faults
        self.startup_scale = startup_scale
        self._startup = startup_scale * startup_factor
        self._failure_factor = failure_factor
        self._draws: dict[int, int] = {}

    @property
    def database_down(self) -> bool:
        return self.outage is not None and self.outage[0] <= self.now < self.outage[1]

    @property
    def cost_per_hour(self) -> float:
        return sum(node.cost_per_hour for node in self.nodes.values())

    def nodes_at(self, provider: str) -> dict[int, Node]:
        return {id: node for id, node in self.nodes.items() if node.machine.host.provider == provider}

    def throughput(self, window: float) -> float:
        """Proofs an hour over the last `window` seconds, an hour at most."""
        first = bisect_right(self.recent, (self.now - window, math.inf))
        return sum(map(itemgetter(1), islice(self.recent, first, None))) * HOUR / window

    def advance_to(self, then: float) -> None:
        while self.now < then:
            stops = self._self_stops_due()
            self._advance_until_a_bid_turns(min([then, *(max(at, self.now + 1) for at, _ in stops)]))
            for at, node in self._self_stops_due() if stops else ():
                if at <= self.now and node.watcher:
                    node.watcher.note_stop(self.now, *self.idle_times(node))
                    node.power, node.power_since, node.held = Power.STOPPED, self.now, 0
                    self.books.self_stops.append((node.id, self.now))
        self.market.advance_to(self.now)

    def rent(self, offer_id: int, label: str, *, age: float = 0.0, bid: float | None = None) -> Node:
        """Raises KeyError if the offer is gone. `age` sets up a fleet that is already under way.

        `bid` is without the disk. Below the offer's least bid, the node stays outbid until the bid is raised.
        """
        least_bid = self.market.offers[offer_id].min_bid or 0.0
        node = self.place(self.market.take(offer_id), label, age=age)
        if bid is not None:
            machine_id = node.machine.host.machine_id
            node.auction = Auction(
                least_bid, Random(f"bid {self._seed} {machine_id} {self._draws[machine_id]}")
            )
            self._draw_turn(node)
            self.change_bid(node, bid)
        self._note_peaks()
        return node

    def place(self, machine: Machine, label: str, *, age: float = 0.0, node_id: int = 0) -> Node:
        """Puts a new node on a machine that is free."""
        random = self._random_for(machine)
        rented_at = self.now - age
        booted_at = rented_at + random.uniform(5 * MINUTE, 20 * MINUTE) * self._startup
        downloaded_at = booted_at + DOWNLOAD_GB * 8000 / (machine.host.download_mbps / 2) * self._startup
        ready_at = downloaded_at + BENCHMARK * self._startup
        node_id = node_id or 7001 + len(self.books.labels)
        node = Node(node_id, label, machine, rented_at, booted_at, downloaded_at, ready_at)
        node.startup = (booted_at - rented_at, downloaded_at - rented_at, ready_at - rented_at)
        node.power_since = rented_at
        if self._faults and machine.broken:
            node.dies_at = random.uniform(rented_at, ready_at)
        elif self._faults and self._failure_factor:
            node.dies_at = ready_at + random.expovariate(self._failure_factor / MEAN_LIFE)
        self.nodes[node.id] = node
        self.books.labels.append(label)
        self.books.cost += DOWNLOAD_GB * machine.host.download_cost_per_gb
        return node

    def change_bid(self, node: Node, bid: float) -> None:
        """A bid wins if it reaches the least bid. Bidding more does not make being outbid any rarer."""
        assert node.auction, "a rental on demand stays on demand"
        was_too_low = node.machine.host.interruptible and node.bids_too_little
        node.machine = replace(node.machine, host=node.machine.host.with_bid(bid))
        if node.bids_too_little:
            self.outbid(node, back_in=math.inf)
        elif was_too_low and node.power in (Power.OUTBID, Power.QUEUED):
            self._resume(node, self.now - node.power_since)

    def outbid(self, node: Node, back_in: float | None = None) -> None:
        """Somebody else takes the GPU, for a random time unless `back_in` is given."""
        assert node.auction, "nobody can outbid a rental on demand"
        if node.power is Power.ON:
            self.books.outbid += 1
            self._requeue(node, node.auction.in_hand[: node.held])
            node.power, node.power_since, node.held = Power.OUTBID, self.now, 0
            self._draw_turn(node)
        if back_in is not None:
            node.auction.turns_at = self.now + back_in

    def stop(self, node: Node) -> None:
        if node.power is Power.ON:
            self._record_removal(node, destroyed=False)
            node.power_since = self.now
        node.power = Power.STOPPED

    def start_again(self, node: Node) -> bool:
        """False if the GPU is taken. The start then stays queued."""
        may_run = node.power is Power.STOPPED and not node.bids_too_little
        if may_run and self._random_for(node.machine).random() < self.start_success:
            self._resume(node, self.now - node.power_since)
        elif node.power is Power.STOPPED:
            node.power = Power.QUEUED
        return node.power is Power.ON

    def reboot(self, node: Node) -> None:
        if node.power is Power.ON:
            self.books.reboots += 1
            self._drop_work(node)
            self._resume(node, 0.0)

    def destroy(self, node: Node) -> None:
        self._record_removal(node, destroyed=True)
        del self.nodes[node.id]
        if not node.machine.host.pooled:
            self.market.give_back(node.machine)

    def idle_times(self, node: Node) -> tuple[float, float]:
        """For its watcher: since when the container runs, and until when a startup or a job keeps it busy."""
        began = max(node.power_since, node.booted_at) if node.booted_at < node.dies_at else math.inf
        return began, max(node.busy_until, min(node.ready_at, node.dies_at))

    def _self_stops_due(self) -> list[tuple[float, Node]]:
        running = (node for node in self.nodes.values() if node.power is Power.ON)
        return [(node.watcher.stops_at(*self.idle_times(node)), node) for node in running if node.watcher]

    def _advance_until_a_bid_turns(self, then: float) -> None:
        """A node is outbid, or comes back, only at the end of a step, so that bids do not shift the steps."""
        running, bidding, per_hour, on, until = [], [], 0.0, Power.ON, then
        for node in self.nodes.values():
            per_hour += node.disk_extra
            if node.power is on:
                running.append(node)
                per_hour += node.machine.host.price_per_hour
            else:
                per_hour += node.machine.host.disk_per_hour
            if node.auction and node.power in (on, Power.OUTBID):
                bidding.append((node, node.auction))
                until = min(until, node.auction.turns_at)
        while self.now < until:
            seconds = min(self.step, then - self.now)
            self.books.cost += per_hour * seconds / HOUR
            self.now += seconds
            self._admit()
            taken = self._work(running, seconds)
            if bidding and taken:
                self._note_in_hand(running)
            self._dequeue(taken)
        for node, auction in bidding:
            if auction.turns_at <= self.now and node.power is on:
                self.outbid(node)
            elif auction.turns_at <= self.now:
                self._resume(node, self.now - node.power_since)

    def _draw_turn(self, node: Node) -> None:
        if node.auction:
            mean = self.outbid_every if node.power is Power.ON else self.outbid_for
            node.auction.turns_at = self.now + mean * node.auction.random.expovariate(1)

    def _note_in_hand(self, running: list[Node]) -> None:
        """Notes when the proofs just taken had arrived: they return to the queue if the node is outbid."""
        arrivals = chain.from_iterable(starmap(repeat, self.queue))
        for node in running:
            if node.last_proof_at == self.now:
                taken = tuple(islice(arrivals, node.held))
                if node.auction:
                    node.auction.in_hand = taken

    def _requeue(self, node: Node, arrivals: tuple[float, ...]) -> None:
        """As if these proofs had never started."""
        started_at, count = node.last_proof_at, len(arrivals)
        if not count or started_at is None:
            return
        for arrived_at in arrivals:
            insort(self.queue, (arrived_at, 1), key=itemgetter(0))
            self.books.on_time -= started_at - arrived_at <= self.max_wait
        self.pending += count
        self.books.started -= count
        self.books.requeued += count
        self.recent = deque((at, n - count if at == started_at else n) for at, n in self.recent)

    def _random_for(self, machine: Machine) -> Random:
        """Each machine has its own random numbers, so its luck does not depend on what else is rented."""
        machine_id = machine.host.machine_id
        self._draws[machine_id] = self._draws.get(machine_id, 0) + 1
        return Random(f"{self._seed} {machine_id} {self._draws[machine_id]}")

    def _resume(self, node: Node, stopped_for: float) -> None:
        left_off = self.now - stopped_for
        was_ready = node.ready_at <= left_off
        for moment in ("booted_at", "downloaded_at", "ready_at", "dies_at"):
            if getattr(node, moment) > left_off:
                setattr(node, moment, getattr(node, moment) + stopped_for)
        if not (node.machine.host.keeps_disk or node.dead(left_off)):
            node.booted_at, node.downloaded_at, node.ready_at = (self.now + after for after in node.startup)
            node.completed, node.last_proof_at = 0, None
        elif was_ready and not node.dead(left_off):
            node.ready_at = self.now + RESUME * self.startup_scale
        node.power, node.power_since, node.registered = Power.ON, self.now, True
        self._draw_turn(node)
        self._note_peaks()

    def _record_removal(self, node: Node, *, destroyed: bool) -> None:
        on = node.power is Power.ON
        at = self.now if on else node.power_since
        removal = NodeRemoval(node.id, self.now, destroyed, node.dead(at), node.ready_at <= at, on, node.held)
        self.books.removals.append(removal)
        self._drop_work(node)

    def _drop_work(self, node: Node) -> None:
        self.books.lost += node.held
        node.held = 0

    def _note_peaks(self) -> None:
        self.books.peak_cost_per_hour = max(self.books.peak_cost_per_hour, self.cost_per_hour)
        self.books.peak_instances = max(self.books.peak_instances, len(self.nodes))

    def _admit(self) -> None:
        count = math.floor(self.arrivals(self.now - self.start)) - self.books.arrived
        if count > 0:
            self.queue.append((self.now, count))
            self.pending += count
            self.books.arrived += count

    def _work(self, running: list[Node], seconds: float) -> int:
        """The proofs taken. The baselines' sweeps spend most of their time here, so it calls nothing."""
        now, left = self.now, self.pending
        down = self.outage is not None and self.database_down
        cut_off = self.outage and down and now - self.outage[0] >= DEREGISTERED_AFTER * self.startup_scale
        busy_until = now + PROOF_LATENCY * self.startup_scale
        for node in running:
            served_for = now - node.ready_at
            if served_for < 0 or now >= node.dies_at:
                node.held = 0
                continue
            if now >= node.busy_until:
                node.held = 0
            if cut_off:
                node.registered = False
            if down or node.cordoned or not node.registered:
                continue
            worked = seconds if seconds < served_for else served_for
            credit = node.credit + node.machine.true_rate * worked / HOUR
            node.credit = credit % 1
            if credit >= 1 and left:
                count = int(credit) if credit < left else left
                left -= count
                node.completed += count
                node.last_proof_at = now
                node.held = count if count < MOST_HELD else MOST_HELD
                node.busy_until = busy_until
        return self.pending - left

    def _dequeue(self, count: int) -> None:
        now, recent, queue = self.now, self.recent, self.queue
        if count:
            recent.append((now, count))
        while recent and recent[0][0] <= now - HOUR:
            recent.popleft()
        self.pending -= count
        self.books.started += count
        while count:
            arrived_at, served = queue.popleft()
            if served > count:
                queue.appendleft((arrived_at, served - count))
                served = count
            count -= served
            if now - arrived_at <= self.max_wait:
                self.books.on_time += served
