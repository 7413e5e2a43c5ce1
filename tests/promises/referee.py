"""Judges the five promises by the world's books. It imports no rule and reads no state of the product."""

from collections import deque

from fleetwarden.sim.world.node import Power

MINUTE, HOUR, DAY = 60.0, 3600.0, 86400.0
# The default settings, as the manual states them.
DRAIN_PATIENCE = 45 * MINUTE
TWO_ROUNDS = 10 * MINUTE
WASTE_LIMIT = 20.0
MAX_INSTANCES = 20
MAX_WAIT = 4 * HOUR
LEASE = 20 * MINUTE
ORPHAN_AFTER = 2 * HOUR

NOTICED_AFTER = HOUR  # without work, a running node is waste from here on
WASTE_ENDS_AFTER = 2 * HOUR
STARTUP = 2 * HOUR  # at the least
SERVED = 0.7  # of a target: the fleet cannot know a machine's true rate before it has measured it
UNMEASURED_RATE = 50.0  # by the profile of the worker, whose jobs nothing counts
SLOW_RATE = 34.0  # half of the least that the prover's profile expects
FEES = 0.1  # of the day's budget, which downloads may have used up
DEAREST = 1.0  # dollars an hour for one more instance

HANDS_TIED = ("pause", "provider_down", "controller_away")
# Demand should be served in spite of these, however long they last.
BEARABLE = {"gpus_die", "hosts_hang", "listing_blank", "labels_change", "prices_rise", "clock_jumps"}
BEARABLE |= {
    "image_sound",
    "remove",
    "remove_now",
    "remove_stop",
    "remove_replace",
    "restart",
}
BEARABLE |= {"data_lost", "second_controller"}
BEARABLE |= {"keep", "min_instances", "expect", "ban", "adopt_pinned", "ack", "reset_breaker"}
OF_ONE_PROVIDER = {
    "vast": {"vast_down", "credit_out"},
    "runpod": {"runpod_down", "runpod_credit_out", "stock_lies"},
}
AMPLE = 15  # machines in the pools, for the second provider to carry the fleet alone
FEW = 3  # instances that hold a place and money at a provider in trouble, and do nothing


def _crawls(node, now):
    return node.serving(now) and node.machine.true_rate < SLOW_RATE


class Violation(Exception):
    def __init__(self, promise, hour, text):
        super().__init__(f"promise {promise} is broken at hour {hour:.2f}: {text}")
        self.promise = promise


class Referee:
    def __init__(self, world):
        self.world = world
        self._stood_in = set()  # nodes that have counted as a replacement
        self._ran_at = {}  # at a round's end: nobody sees a bid that comes back and loses between two
        self._room_made_for = -1  # the number of rentals when a node last went for room
        self._bad_since = {}  # by image or "stall": when a running node first showed it
        self._over_since = self._quiet_since = self._served_at = world.now
        self._waste = self._idle_dollars = self._restless_at = 0.0
        self._were_outbid, self._bid_back_at = set(), 0.0
        self._were_late = self._source_has_lied = False
        self._reserve_at = world.now - NOTICED_AFTER
        self._last_waste_at = world.now
        self._startup = STARTUP
        self._troubles, self._prices = {}, {}
        self._last_listed = {name: deque(maxlen=2) for name in OF_ONE_PROVIDER}  # dollars an hour
        self._self_stops = 0
        self._inherited, self._retried = set(), set()

    def removal(self, node, action):
        """Just before a stop, destroy or restart."""
        if self.world.lives[node.id].pinned:
            self._broken(3, f"{node.id} is pinned, and got a {action}")
        if node.dead(self.world.now):  # a new trouble, though no round ends with it
            self._served_at = self.world.now
        if action == "destroy" and node.completed and not self._may_destroy(node):
            stopped_for = (self.world.now - node.power_since) / MINUTE
            state = "running" if node.power is Power.ON else f"{node.power} for {stopped_for:.0f} min"
            self._broken(1, f"{node.id} had done {node.completed} jobs, and was destroyed while {state}")
        if (
            action != "destroy"
            and node.completed
            and not (node.machine.host.keeps_disk or self._may_destroy(node))
        ):
            self._broken(1, f"{node.id} had done {node.completed} jobs, and its {action} erased its disk")
        if node.held and not self._may_lose_jobs(node):
            self._broken(2, f"{node.id} held {node.held} jobs at its {action}")

    def second_controller_acts(self, blind):
        """`blind` says that it has seen only a blank listing."""
        world = self.world
        labelled = [node for node in world.nodes.values() if node.label.startswith("fleetwarden:")]
        readable = [node.watcher for node in labelled if world.answers(node) and node.watcher]
        if any(world.now - watcher.renewed_at < LEASE for watcher in readable) and not blind:
            self._broken(1, "a second controller took a hand while the first renewed its leases")

    def data_is_lost(self):
        """Nothing tells a new controller which image an instance has, or what was wasted before."""
        self._bad_since.clear()
        self._waste = 0.0
        self._inherited = set(self.world.nodes)

    def round_ended(self, seconds):
        world = self.world
        nodes = [node for node in world.nodes.values() if self._is_ours(node)]
        running = [node for node in nodes if node.power is Power.ON]
        self._ran_at |= {node.id: world.now for node in running}
        for name, sums in self._last_listed.items():
            if not world.is_down(name):
                sums.append(self._may_run_at(name))
        self._note_shared_troubles(running)
        self._source_has_lied |= bool(world.troubles["source_frozen"])
        self._idle_dollars += (
            sum(n.cost_per_hour for n in running if world.lives[n.id].idle_for) * seconds / HOUR
        )
        if world.story.pods == "bare" and not self._is_calm():
            self._restless_at = world.now
        self._check_leases(running, seconds)
        self._check_budget(nodes)
        self._check_waste(running, seconds)
        self._check_recovery(running)

    def _broken(self, promise, text):
        raise Violation(promise, self.world.hour, text)

    def _is_ours(self, node):
        life = self.world.lives[node.id]
        return life.listed_from <= self.world.now and not (life.foreign and node.label == "my notebook")

    def _hands_tied(self):
        world = self.world
        blind = not world.all_were_listed or (world.is_down("vast") and world.is_down("runpod"))
        return blind or world.unheard_for is not None or any(world.troubles[kind] for kind in HANDS_TIED)

    def _is_out_of_hand(self, node):
        return self.world.lives[node.id].pinned or self.world.is_down(node.machine.host.provider)

    def _bearable(self):
        """One provider's troubles are, if the other has none and can carry the fleet."""
        world = self.world
        troubled = [name for name, kinds in OF_ONE_PROVIDER.items() if any(world.troubles[k] for k in kinds)]
        if not world.pools or len(troubled) != 1:
            return BEARABLE
        stuck = [
            n for n in world.nodes_at(troubled[0]).values() if not (world.can_work(n) and world.takes_jobs(n))
        ]
        ample = troubled == ["runpod"] or sum(pool.machines for pool in world.pools.all) >= AMPLE
        return BEARABLE | OF_ONE_PROVIDER[troubled[0]] if ample and len(stuck) <= FEW else BEARABLE

    def _check_leases(self, running, seconds):
        world = self.world
        away = world.troubles["controller_away"]
        for id, at in world.books.self_stops[self._self_stops :]:
            if at - world.lives[id].out_of_reach_at > TWO_ROUNDS:
                self._broken(5, f"{id} stopped itself, though the controller could reach it")
        self._self_stops = len(world.books.self_stops)
        for node in world.nodes.values():
            life = world.lives[node.id]
            unknown = world.is_down(node.machine.host.provider) or world.now < life.listed_from + TWO_ROUNDS
            if away or unknown or not world.answers(node) or world.unheard_for is not None:
                life.out_of_reach_at = world.now
        if not away or world.troubles["second_controller"]:
            self._troubles["lived_at"] = world.now
        for node in running if world.now - self._troubles.get("lived_at", world.now) > 2.5 * HOUR else ():
            began, busy_until = world.idle_times(node)
            ever_pinned = world.lives[node.id].ever_pinned or world.lives[node.id].foreign
            if node.machine.host.pooled:  # a pod has no watcher
                continue
            if world.now - began > 2.5 * HOUR and world.now - busy_until > ORPHAN_AFTER and not ever_pinned:
                self._broken(4, f"{node.id} is idle, and still runs though no controller does")
        if world.unheard_for is not None:
            # A new controller waits out a lease. While no running instance answers, it cannot tell.
            booted = [node for node in running if node.booted_at <= min(world.now, node.dies_at)]
            seen = any(map(world.answers, booted)) or not booted
            if seen and not (away or world.is_down("vast") or world.is_down("runpod")):
                world.unheard_for += seconds
            news = [node.id for node in world.nodes.values() if world.answers(node) and self._is_ours(node)]
            if not {*news} <= self._troubles.setdefault("heard", set()):
                world.unheard_for = 0.0
            self._troubles["heard"] |= {*news}
            if world.unheard_for > LEASE + 1.5 * TWO_ROUNDS:
                world.unheard_for, self._troubles["heard"] = None, set()

    def _note_shared_troubles(self, running):
        world, since = self.world, self._bad_since
        # Without a status page or the source's count, nothing tells a hung worker from an idle one.
        shows = world.story.lists_workers or world.story.workload == "prover"
        for node in running:
            life = world.lives[node.id]
            broken = life.image.startswith("broken") and node.id not in self._inherited
            if broken and life.idle_for > 2 * NOTICED_AFTER:
                since.setdefault(life.image, world.now)
            if world.troubles["workers_stall"] and shows and node.held and life.idle_for > 2 * NOTICED_AFTER:
                since.setdefault("stall", world.now)
        if not world.troubles["workers_stall"]:
            since.pop("stall", None)
        # A person who changes the settings, or calls their rollout off, wipes the slate.
        for image in [each for each in since if each != "stall"]:
            if image != world.images[-1] or image in world.aborted:
                del since[image]

    def _plainly_troubled(self):
        return "stall" in self._bad_since or self.world.images[-1] in self._bad_since

    # 1. What has worked is stopped before it is destroyed.

    def _may_destroy(self, node):
        world, life = self.world, self.world.lives[node.id]
        if node.dead(world.now) or "destroy" in life.ordered or life.image in world.aborted:
            return True
        if not node.machine.host.keeps_disk:
            return node.power is not Power.ON or self._is_replaced(node) or self._may_erase(node)
        if node.power is not Power.ON and (self._rested_in_calm(node) or self._disks_exceed_the_limit()):
            return True
        return self._is_replaced(node) or (node.power is not Power.ON and self._makes_room())

    def _may_erase(self, node):
        """No stop would keep its disk. So it goes for a person, for money, or after an hour of calm."""
        world, life = self.world, self.world.lives[node.id]
        misled = self._source_has_lied and life.idle_for >= HOUR - TWO_ROUNDS  # about what was wasted before
        for_money = self._idle_dollars >= WASTE_LIMIT / 2 or self._is_full() or misled
        if life.ordered or (life.idle_for > TWO_ROUNDS and for_money):
            return True
        return self._may_run() > world.limit or world.now - self._restless_at >= HOUR - TWO_ROUNDS

    def _is_calm(self):
        world = self.world
        capped = any(0 < ends - world.now - world.skew < DAY for _, ends in world.caps)
        broke = world.is_broke("vast") and not world.pools
        return not (
            self._plainly_troubled() or broke or world.troubles["pause"] or capped or world.demand() is None
        )

    def _rested_in_calm(self, node):
        world, life = self.world, self.world.lives[node.id]
        broke = node.machine.host.provider == "vast" and world.is_broke("vast")
        if world.now - self._ran_at.get(node.id, 0.0) < HOUR or broke or not self._is_calm():
            return False
        could_start = node.power is Power.STOPPED and not (
            life.start_failed or life.hung or life.idle_for > HOUR
        )
        fits = world.cost_per_hour + 2 * DEAREST < world.limit
        late = (
            world.story.source == "queue"
            and world.oldest_wait > MAX_WAIT
            and not world.troubles["source_frozen"]
        )
        nothing_runs = not any(other.power in (Power.ON, Power.QUEUED) for other in world.nodes.values())
        return not (could_start and fits and late and nothing_runs)

    def _disks_exceed_the_limit(self):
        """No stop could keep the third promise, so the person who set the limit has ordered this."""
        world = self.world
        unpinned = [node for node in world.nodes.values() if not world.lives[node.id].pinned]
        return sum(node.machine.host.disk_per_hour for node in unpinned) > world.limit

    def _is_replaced(self, node):
        """By a node rented after this one began to work, which has worked, and stands in for no other."""
        world = self.world
        began = world.lives[node.id].first_job_at or world.now
        for other in world.nodes.values():
            newer = other.rented_at >= began or world.lives[other.id].image != world.lives[node.id].image
            if (
                (other.rented_at, other.id) > (node.rented_at, node.id)
                and newer
                and other.completed
                and other.id not in self._stood_in
            ):
                self._stood_in.add(other.id)
                return True
        return False

    def _may_run(self):
        """A provider that is down counts as it was last listed, which was before that round's removals."""
        return sum(
            max([self._may_run_at(name), *(sums if self.world.is_down(name) else ())])
            for name, sums in self._last_listed.items()
        )

    def _may_run_at(self, provider):
        return sum(
            n.cost_per_hour if n.power is Power.STOPPED else n.machine.host.price_per_hour
            for n in self.world.nodes_at(provider).values()
        )

    def _is_full(self):
        world = self.world
        return len(world.nodes) >= MAX_INSTANCES or self._may_run() + DEAREST > (1 - FEES) * world.budget

    def _makes_room(self):
        one_at_a_time = self._room_made_for < len(self.world.books.labels)
        self._room_made_for = len(self.world.books.labels)
        return self._is_full() and one_at_a_time

    # 2. A removal loses no job.

    def _may_lose_jobs(self, node):
        world, life = self.world, self.world.lives[node.id]
        failed = not world.can_work(node) or life.idle_for > TWO_ROUNDS or world.database_down
        waited = life.drains_since is not None and world.now - life.drains_since >= DRAIN_PATIENCE
        return failed or waited or "now" in life.ordered

    # 3. The budget holds.

    def _check_budget(self, nodes):
        world = self.world
        # Nobody can learn of a new price or instance at a provider that is down.
        listed = (node for node in nodes if not world.is_down(node.machine.host.provider))
        self._prices |= {node.id: node.machine.host.price_per_hour for node in listed}
        spend = sum(min(node.cost_per_hour, self._prices.get(node.id, 0.0)) for node in nodes)
        unpinned = [node for node in nodes if not self._is_out_of_hand(node)]
        all_stopped = not any(node.power is Power.ON for node in unpinned)
        only_pins = all_stopped and sum(node.cost_per_hour for node in unpinned) <= world.limit + 0.005
        news = (
            world.limit,
            world.skew,
            world.troubles["prices_rise"],
            sum(map(self._is_out_of_hand, nodes)),
        )
        news += (max((world.lives[node.id].listed_from for node in nodes), default=0.0),)
        # A bid that comes back by itself is a late instance too, and has a drain of its own.
        back = [n.power_since for n in nodes if n.power is Power.ON and n.id in self._were_outbid]
        self._were_outbid = {n.id for n in nodes if n.power is Power.OUTBID}
        self._bid_back_at = max([self._bid_back_at, *back])
        news += (self._bid_back_at,)
        if (
            spend <= world.limit + 0.005
            or only_pins
            or self._hands_tied()
            or news != self._troubles.get("money")
        ):
            self._over_since, self._troubles["money"] = world.now, news
        elif world.now - self._over_since > DRAIN_PATIENCE + TWO_ROUNDS:
            self._broken(3, f"${spend:.2f}/hr has been over the limit of ${world.limit:.2f}/hr for an hour")

    # 4. Money without work is bounded.

    def _check_waste(self, running, seconds):
        world = self.world
        unpinned = [node for node in running if not self._is_out_of_hand(node)]
        no_work = all(world.lives[node.id].idle_for > NOTICED_AFTER for node in unpinned if node.completed)
        if world.recent or not no_work:
            self._quiet_since = world.now
        # Startups that follow each other while nothing works are waste too.
        hopeless = self._plainly_troubled() or not (world.pending or world.troubles["model_misbehaves"])
        churn = hopeless and world.now - self._quiet_since > 3 * STARTUP and not world.troubles["expect"]
        idle = [
            n for n in unpinned if world.lives[n.id].idle_for > NOTICED_AFTER or (churn and world.advances(n))
        ]
        # Once jobs have come late, a queue that tells the truth may need a reserve.
        # So it may among pods, whose bandwidth is not told, since no launch may then seem in time.
        slow = world.story.pods and world.story.workload == "prover"
        self._were_late |= world.story.source == "queue" and bool(slow or world.oldest_wait > MAX_WAIT)
        answer = world.demand() if self._were_late and idle else None
        misled = answer is None or answer.pending or answer.throughput_15m > world.throughput(15 * MINUTE)
        if self._were_late and idle and not misled and not world.pending:
            self._reserve_at = world.now
        # A reserve that fails to take new jobs has the same hour to be noticed as any other instance.
        if world.story.source == "fixed" or world.now - self._reserve_at < NOTICED_AFTER:
            idle = [n for n in idle if n.dead(world.now) or world.lives[n.id].hung or world.lives[n.id].error]
        asked_for = max([world.min_instances, *(count for count, _ in world.kept)])
        spared = 1 + asked_for  # the one is the trial
        per_hour = sum(sorted(node.cost_per_hour for node in idle)[:-spared])
        if per_hour and not self._hands_tied():
            self._waste += per_hour * seconds / HOUR
            self._last_waste_at = world.now
        elif world.now - self._last_waste_at > WASTE_ENDS_AFTER:
            self._waste = 0.0
        if self._waste > WASTE_LIMIT + 10.0 * (DRAIN_PATIENCE + TWO_ROUNDS) / HOUR:
            self._broken(
                4, f"${self._waste:.2f} has gone on instances without work, and {len(idle)} still run"
            )

    # 5. It comes back by itself.

    def _check_recovery(self, running):
        world, story = self.world, self.world.story
        for node in running:
            if world.advances(node) and not world.lives[node.id].error:
                self._startup = max(self._startup, node.ready_at - node.rented_at)
        under_way = {kind for kind, count in world.troubles.items() if count}
        # A host that dies or turns out slow, or a GPU that is taken, is a new trouble.
        mishaps = (world.books.outbid, sum(life.start_failed or life.hung for life in world.lives.values()))
        # So is the first start of a hung instance, since nothing else shows whether it still hangs.
        self._retried |= {
            n.id for n in running if world.lives[n.id].hung and n.completed and n.ready_at > world.now
        }
        mishaps += (
            len(self._retried),
            dict(world.troubles),
            world.images[-1],
            {n.id for n in running if n.dead(world.now) or world.lives[n.id].error or _crawls(n, world.now)},
        )
        before, self._troubles["all"] = self._troubles.get("all"), mishaps
        new = before is None or mishaps[:-1] != before[:-1] or mishaps[-1] - before[-1]
        wanted = min(story.load, 250) if story.source == "fixed" else world.rate
        least = UNMEASURED_RATE if story.workload == "worker" else 0.0
        if story.workload == "command" and story.source != "queue":  # only a queue shows a guess to be wrong
            least = story.jobs_per_hour
        working = [node for node in running if world.can_work(node) and world.takes_jobs(node)]
        capacity = sum(max(node.machine.true_rate, least) for node in working)
        in_time = story.source != "fixed" and world.oldest_wait <= (
            MAX_WAIT if story.source == "queue" else HOUR
        )
        fits = wanted <= 250 and world.limit >= 10.0
        if (
            new
            or under_way - self._bearable()
            or self._hands_tied()
            or not fits
            or in_time
            or capacity >= SERVED * wanted
        ):
            self._served_at = world.now
        elif world.now - self._served_at > 2 * self._startup:
            self._broken(
                5,
                f"{wanted:.0f} jobs an hour have been wanted for two startups, and {capacity:.0f} are served",
            )
