"""The simulated world with its troubles, and the books that the referee reads."""

import math
from collections import Counter, defaultdict, deque
from dataclasses import dataclass, field, replace

from fleetwarden.domain.model.demand import Demand
from fleetwarden.domain.model.health import Drain
from fleetwarden.domain.model.market import Offer
from fleetwarden.sim.world.demand import demand_of
from fleetwarden.sim.world.engine import RESUME, World
from fleetwarden.sim.world.market import DLPERF
from fleetwarden.sim.world.node import Power
from fleetwarden.sim.world.pools import FIRST_ID, Pools
from fleetwarden.sim.world.watcher import NodeWatcher

HOUR = 3600.0
NEVER = 1e6 * HOUR
UNSUITED_GPU = "RTX 5090"


@dataclass
class Life:
    """What the books hold on a node beside its present state."""

    image: str = ""
    hung: bool = False
    foreign: bool = False  # it runs something else
    pinned: bool = False
    ever_pinned: bool = False  # so its lease may say so
    error: str = ""  # that its image causes, so it never gets through its start
    listed_from: float = 0.0
    ordered: set[str] = field(default_factory=set)  # "destroy", "now", "stop", "restart"
    drains_since: float | None = None
    told_to_end: bool = False  # by SIGTERM. A start of the container forgets it
    worker_began: float = 0.0  # when a drain was last called off
    first_job_at: float | None = None
    idle_for: float = 0.0  # running time since its last job, or the end of its first start
    start_failed: bool = False
    out_of_reach_at: float = 0.0  # when no controller could last have renewed its lease
    counts: deque = field(default_factory=lambda: deque([0], maxlen=13))  # an hour of rounds


class TroubledWorld(World):
    def __init__(self, story):
        super().__init__(story.seed, self._arrived_by)
        self.story = story
        self.lives = defaultdict(Life)
        self.troubles = Counter()  # those under way, by kind
        self.images = ["sound 0"]  # the last is in force
        self.skew = 0.0  # of the controller's clock
        self.budget = 10.0
        self.caps = []  # dollars an hour, and their end by the controller's clock
        self.kept = []  # the same for numbers of instances that a person asks for
        self.min_instances = 0
        self.aborted = set()  # images whose rollout a person called off
        self.unheard_for = (
            None  # since the data was lost: time in which its old leases were seen to lie still
        )
        self.pools = Pools(self, story.seed, story.pod_prices) if story.pods else None
        self.all_were_listed = False  # for the controller in charge
        self._arrived = (0.0, 0.0)
        self._last_answer = None

    @property
    def hour(self):
        return (self.now - self.start) / HOUR

    @property
    def rate(self):
        return 0.0 if self.troubles["demand_ends"] else self.story.rate_at(self.hour)

    @property
    def limit(self):
        return min([self.budget, *(amount for amount, _ in self.caps)])

    @property
    def oldest_wait(self):
        return self.now - self.queue[0][0] if self.queue else 0.0

    def end_directives(self):
        """What has ended stays so, even if the clock goes back."""
        for given in (self.caps, self.kept):
            given[:] = [(amount, ends) for amount, ends in given if self.now + self.skew < ends]

    def is_down(self, provider):
        return bool(self.troubles["provider_down"] or self.troubles[f"{provider}_down"])

    def is_broke(self, provider):
        return bool(self.troubles["credit_out" if provider == "vast" else "runpod_credit_out"])

    def offers(self):
        found = [] if self.troubles["market_empty"] else list(self.market.offers.values())
        for pool in self.pools.all if self.pools else ():
            if (left := pool.stated - self.pools.in_use(pool)) > 0 or self.troubles["stock_lies"]:
                host = pool.host(50, 200) if self.story.pods == "volume" else pool.host(250, 0)
                found.append(Offer(pool.id, replace(host, dlperf=DLPERF[pool.gpu]), stock=max(left, 1)))
        return tuple(offer for offer in found if not (self.pools and self.is_down(offer.host.provider)))

    def launch(self, offer, label, lease):
        """None if nothing is to be had there."""
        node = None
        if offer.id in self.market.offers:
            node = self.rent(offer.id, label, bid=offer.host.bid)
            node.watcher = NodeWatcher(lease)
        elif offer.host.pooled and not self.troubles["stock_lies"]:
            pool, number = self.pools.all[offer.id - FIRST_ID], FIRST_ID + 1000 + len(self.books.labels)
            node = self.pools.rent(pool, replace(offer.host, dlperf=0.0), label, number)
        if node is None:
            return None
        life = self.lives[node.id]
        life.image = self.images[-1]
        if life.image.startswith("slow"):
            node.machine = replace(node.machine, true_rate=node.machine.true_rate / 2)
        if life.image.startswith("broken"):
            life.error = "ERROR: unrecognized option '--batch-size'"
        if life.image.startswith("unsuited") and node.machine.host.gpu_name == UNSUITED_GPU:
            life.error = "ERROR: CUDA error: no kernel image is available for execution on the device"
        if life.error:
            node.ready_at, node.dies_at = self.now + NEVER, math.inf
        return node

    def answers(self, node):
        """Over SSH."""
        up = node.power is Power.ON and node.booted_at <= min(self.now, node.dies_at)
        return up and not (self.troubles["ssh_down"] or self.lives[node.id].hung)

    def can_work(self, node):
        life = self.lives[node.id]
        return node.serving(self.now) and node.registered and not life.hung and not life.foreign

    def drain(self, node):
        """What the script of a plain command would say."""
        if not self.lives[node.id].told_to_end:
            return Drain.OFF
        return Drain.ASKED if node.held else Drain.DONE

    def tell_to_end(self, node, told):
        """A worker that has ended starts again, which takes as long as after a start of its instance."""
        life = self.lives[node.id]
        if self.drain(node) is Drain.DONE and not told:
            life.worker_began, node.ready_at = self.now, max(node.ready_at, self.now + RESUME)
        life.told_to_end = told

    def takes_jobs(self, node):
        return not (node.cordoned or self.lives[node.id].told_to_end)

    def _resume(self, node, stopped_for):
        life, host = self.lives[node.id], node.machine.host
        life.told_to_end = False
        super()._resume(node, stopped_for)
        if host.pooled:
            node.watcher = None  # the lease is not on the volume
        if not host.keeps_disk and not node.dead(self.now):
            life.counts, life.idle_for, life.first_job_at = deque([0], maxlen=13), 0.0, None
            node.ready_at += NEVER * bool(life.error)

    def pass_round(self, seconds):
        self.advance_to(self.now + seconds)
        for node in self.nodes.values():
            life = self.lives[node.id]
            node.registered |= self.story.workload != "prover" and not self.database_down  # it reconnects
            life.ever_pinned |= life.pinned
            worked = node.completed > life.counts[-1]
            life.counts.append(node.completed)
            if worked and life.first_job_at is None:
                life.first_job_at = self.now
            if worked:
                life.idle_for = 0.0
            elif node.power is Power.ON and not self.advances(node):
                life.idle_for += seconds

    def advances(self, node):
        """It is in its first start, and getting on."""
        life = self.lives[node.id]
        stuck = node.dead(self.now) or life.hung or (life.error and self.now >= node.downloaded_at)
        return self.now < node.ready_at and not stuck and not node.completed and not life.idle_for

    def demand(self):
        """What the source answers."""
        story = self.story
        if story.source == "fixed":
            return Demand(target_per_hour=min(story.load, 250))
        if self.troubles["source_down"] or self.database_down:
            return None
        if not (self.troubles["source_frozen"] and self._last_answer):
            self._last_answer = self._answer()
        return self._last_answer

    def _answer(self):
        story, demand = self.story, demand_of(self)
        if story.length_only:
            return Demand(pending=demand.pending)
        workers = {
            id: replace(worker, completed_last_hour=self.nodes[id].completed - life.counts[0])
            for id, worker in demand.workers.items()
            if not (life := self.lives[id]).hung and not life.foreign
        }
        demand = replace(demand, workers=workers if story.lists_workers else None, can_cordon=story.cordon)
        if story.source == "queue":
            return demand
        target = 0.0 if self.troubles["target_zero"] else self.rate + min(self.pending / 2, story.load / 2)
        if not story.lists_workers:  # one number, as from Prometheus
            return Demand(target_per_hour=target)
        return replace(demand, target_per_hour=target)

    def _arrived_by(self, seconds):
        at, count = self._arrived
        self._arrived = (seconds, count + self.rate * (seconds - at) / HOUR)
        return self._arrived[1]

    def _work(self, running, seconds):
        stalled, working = self.troubles["workers_stall"], []
        for node in running:
            life = self.lives[node.id]
            if life.hung or life.foreign:
                node.held = 0
            elif stalled and self.can_work(node):
                node.held = node.held or int(bool(self.pending) and self.takes_jobs(node))
            elif not life.told_to_end:
                working.append(node)
            elif self.now >= node.busy_until or node.dead(self.now):
                node.held = 0
        return super()._work(working, seconds)
