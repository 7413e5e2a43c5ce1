"""Plays a story: the product's round, roster, planner, gate and last look, with the world for its I/O."""

import asyncio
import random
from dataclasses import replace
from itertools import count

from fleetwarden.clients.provider import Account, Listed
from fleetwarden.clients.watcher import lease_visits
from fleetwarden.diagnosis.verdict import by_rules
from fleetwarden.domain.events import orders
from fleetwarden.domain.gate.adoption import Outsider
from fleetwarden.domain.gate.last_look import needs_probe, permit_flaw, second_thoughts
from fleetwarden.domain.gate.ruling import rule
from fleetwarden.domain.model.accounts import Standing
from fleetwarden.domain.model.actions import DESTRUCTIVE, Action, Outcome, Result
from fleetwarden.domain.model.conversation import Turn
from fleetwarden.domain.model.health import BOOTING, Diagnosis, Probe
from fleetwarden.domain.model.market import Offer, Rental, RentalStatus, is_ours
from fleetwarden.domain.model.messages import Decider, Observation
from fleetwarden.domain.model.policy import Limits, Policy, Tuning
from fleetwarden.domain.model.state import FleetState
from fleetwarden.domain.planner.market.estimates import Appraiser
from fleetwarden.domain.planner.plan import ModelRole, make_plan
from fleetwarden.errors import Unavailable
from fleetwarden.providers.inventory import Inventory
from fleetwarden.providers.runpod.catalog import IDS
from fleetwarden.round import Store, play_round
from fleetwarden.sim.world.node import Power
from fleetwarden.sim.world.watcher import NodeWatcher
from tests.promises.events import happen
from tests.promises.hostile import HostileModel
from tests.promises.hosts import Hosts
from tests.promises.referee import Referee, Violation
from tests.promises.world import TroubledWorld

ROUND = 300.0
LISTED_LATE = 40 * 60.0  # a launch whose reply was lost
NAME = "search"


def play(story, watch=None):
    """The first violation, or None. `watch` is shown the rig and the record of each round."""
    random.seed(story.seed)  # the roster draws which instances to ask after
    try:
        asyncio.run(Rig(story).play(watch))
    except Violation as violation:
        return violation
    return None


class View:
    """One provider, as a roster asks it."""

    def __init__(self, rig, name):
        self._rig, self._name = rig, name

    async def list_fleet(self, fleet_name):
        if self._rig.world.is_down(self._name):
            raise Unavailable("it is down")
        rows = [row for id in self._rig.world.nodes_at(self._name) if (row := await self.show(id))]
        self.others = [row for row in rows if not is_ours(row.label, fleet_name)]
        return [row for row in rows if is_ours(row.label, fleet_name)]

    async def list_labelled(self, labels):
        return []

    async def show(self, id):
        return await self._rig.show(id)


class Rig:
    def __init__(self, story):
        self.story = story
        self.world = TroubledWorld(story)
        self._marks = count(1)
        self.store = self._playing = self.new_store()
        self.second = None  # another controller's store
        self.referee = Referee(self.world)
        self.hosts = Hosts(self.world)
        self.roster = self.new_inventory()
        self.blank_at = None
        self._listed = ()
        self._numbers = count(1)
        self.model = HostileModel(self)
        self._policies, self._rows = {}, {}

    async def play(self, watch):
        world, waiting, under_way = self.world, list(self.story.events), []
        while world.hour < self.story.hours:
            for entry in [entry for entry in under_way if entry[0] <= world.hour]:
                under_way.remove(entry)
                next(entry[1], None)
            while waiting and waiting[0].hour <= world.hour:
                event = waiting.pop(0)
                under_way.append((event.hour + event.hours, happening := happen(self, event)))
                next(happening)
            world.end_directives()
            self.model.before_a_round()
            if world.troubles["ack"]:
                self.store.state = orders.acknowledge(self.store.state)
            for store in filter(
                None, (None if world.troubles["controller_away"] else self.store, self.second)
            ):
                self._playing = store
                record = await play_round(store, self)
                taken = any(instance.taken_over for instance in store.state.instances.values())
                if store is self.second and taken and not store.state.rival:
                    self._takes_a_hand()  # it is in charge now, even if it has nothing to do
                if watch:
                    watch(self, record)
            self.referee.round_ended(ROUND)
            world.pass_round(ROUND)

    def new_store(self):
        return Store(FleetState(NAME, controller=f"c{next(self._marks)}"))

    def new_inventory(self):
        accounts = [Account("vast", View(self, "vast")), Account("runpod", View(self, "runpod"), IDS)]
        return Inventory(accounts[: 2 if self.story.pods else 1], NAME, self)

    def go_on_with(self, store):
        """The old controller is gone, and with it what people had asked of it."""
        world, self.store = self.world, store
        self.roster = self.new_inventory()
        self.referee.data_is_lost()
        world.all_were_listed = False
        world.caps, world.kept, world.troubles["pause"], world.unheard_for = [], [], 0, 0.0
        for node in [node for node in world.nodes.values() if not is_ours(node.label, NAME)]:
            world.destroy(node)  # nothing marks it as the fleet's any more, so a person does that
        self._note_pins()

    def _note_pins(self):
        """Which pins a new controller finds in the leases depends on which hosts answer."""
        for id in self.world.nodes:
            known = self.store.state.instances.get(id)
            self.world.lives[id].pinned = bool(known and known.pinned)

    def _takes_a_hand(self):
        """Before any change or renewal. If the second controller makes it, the person ends the first."""
        if self._playing is self.second:
            self.referee.second_controller_acts(
                self.blank_at == self.world.now and not self.second.state.round
            )
            self.second = None
            self.go_on_with(self._playing)
        elif self.world.unheard_for is not None:
            self._note_pins()

    @property
    def policy(self):
        return self.policy_of(self._playing.state)

    def policy_of(self, state):
        world = self.world
        budget = float(state.overrides.get("limits.budget_per_hour", world.budget))
        key = (world.images[-1], budget, world.min_instances)
        if key not in self._policies:
            self._policies[key] = Policy(
                NAME,
                self.hosts.profile.workload(self.story.workload == "command" and self.story.jobs_per_hour),
                Limits(budget_per_hour=budget),
                tuning=Tuning(interruptible=self.story.bids),
                min_instances=world.min_instances,
                image=key[0],
                launch_digest=key[0],
                fixed_target=self.story.source == "fixed",
            )
        return self._policies[key]

    # The provider and the clock, as the roster asks them.

    def now(self):
        return self.world.now + self.world.skew

    async def show(self, id):
        world = self.world
        if id not in world.nodes or world.now == self.blank_at or world.now < world.lives[id].listed_from:
            return None
        if world.is_down(world.nodes[id].machine.host.provider):
            return None
        return Listed(self._rental(world.nodes[id]))

    def _rental(self, node):
        now, on = self.world.now, node.power is Power.ON
        booted = node.booted_at <= min(now, node.dies_at)
        idle = not (node.held or self.world.advances(node)) or bool(self.world.troubles["workers_stall"])
        key = (
            node.id,
            node.label,
            node.power,
            booted,
            node.dead(now),
            idle,
            node.machine.host.price_per_hour,
        )
        if key not in self._rows:
            status = (
                RentalStatus.EXITED if not on else RentalStatus.RUNNING if booted else RentalStatus.LOADING
            )
            message = "Error response from daemon" if on and not booted and node.dead(now) else ""
            wanted = on or node.power is Power.QUEUED
            self._rows[key] = Rental(
                node.id,
                node.label,
                node.machine.host,
                status,
                node.rented_at,
                message,
                on,
                wanted,
                gpu_idle=idle,
            )
        return self._rows[key]

    # The round's effects.

    async def observe(self, request):
        world = self.world
        credit = 0.0 if world.troubles["credit_out"] else 1e4
        if world.troubles["provider_down"]:
            self._leases(request, self._listed)
            return Observation(self.now(), demand=world.demand(), credit=credit)
        roll = await self.roster.take(request.host_keys, request.labels)
        world.all_were_listed |= not roll.errors and self._playing is self.store
        rentals = tuple(row.rental for row in roll.listed)
        self._listed = (*rentals, *(row.rental for row in roll.unlisted))
        leases = self._leases(request, self._listed)
        if len(roll.errors) == 2:
            return Observation(self.now(), demand=world.demand(), credit=credit)
        probes = {
            each.id: self.hosts.probe(world.nodes[each.id], request.reached.get(each.id, BOOTING))
            if each.id in world.nodes
            else Probe(error="timeout")
            for each in self._listed
            if each.status is RentalStatus.RUNNING
        }
        accounts = {
            "vast": Standing("vast" not in roll.errors, credit),
            "runpod": Standing("runpod" not in roll.errors),
        }
        return Observation(
            self.now(),
            rentals,
            tuple(roll.gone),
            {id: replace(probe, lease=leases.get(id)) for id, probe in probes.items()},
            world.demand(),
            credit,
            gpu_load=tuple(0 if each.gpu_idle else 90 for each in rentals),
            orphan_after=self.policy.safety.orphan_after,
            accounts=accounts if self.story.pods else {},
        )

    def _leases(self, request, rentals):
        world, leases = self.world, {}
        for id, visit in lease_visits(request, rentals, ROUND, self.policy.safety.orphan_after, "").items():
            if (node := world.nodes.get(id)) and world.answers(node):
                watcher = node.watcher = node.watcher or NodeWatcher(has_key=not node.machine.host.pooled)
                words = (world.now, visit.line, visit.renewal.claim, visit.renewal.recorded)
                if visit.line and replace(watcher).visit(*words).startswith(visit.line):
                    self._takes_a_hand()
                output = watcher.visit(*words)
                leases[id] = visit.read(output)
        return leases

    async def plan(self, state):
        model = None if self.story.decider == "planner" else ModelRole(1, Decider.HOLD)
        return make_plan(state, self.world.offers(), self.policy, model)

    async def diagnose(self, requests):
        found = []
        for request in requests:
            listed = await self.show(request.instance_id)
            if listed:
                snapshot = self.hosts.snapshot(self.world.nodes[request.instance_id], listed.rental, request)
                finding = by_rules(snapshot, self.hosts.profile)
                if self.model.is_loose:
                    finding = self.model.judged(finding, snapshot, self.hosts.profile)
                found.append(Diagnosis(f"d{next(self._numbers)}", request.instance_id, self.now(), finding))
        return found

    async def take_turn(self, request):
        if not self.world.troubles["model_misbehaves"] or self.story.decider == "obedient":
            return Turn(calls=request.advice.calls if request.reading is None else ())
        return self.model.turn(request) if self.model.is_loose else Turn(error="no answer")

    async def gate(self, request):
        call, outsider = request.call, None
        if call.action is Action.ADOPT and (listed := await self.show(call.target)):
            estimate = Appraiser.of(request.state.records, self.policy).appraise(Offer(0, listed.rental.host))
            outsider = Outsider(listed.rental.label, estimate)
        return rule(request.state, call, self.policy, request.launch_id, outsider)

    async def act(self, permit):
        self._takes_a_hand()
        doubt = permit_flaw(permit, permit.action, NAME, self.now())
        listed = await self.show(permit.instance_id)
        if listed and permit.action in DESTRUCTIVE and not doubt:
            node = self.world.nodes[permit.instance_id]
            probe = self.hosts.probe(node, permit.phase) if needs_probe(permit, listed.rental) else None
            doubt = second_thoughts(permit, listed.rental, probe)
        if doubt or (not listed and permit.action is not Action.LAUNCH):
            return Outcome(Result.DECLINED, doubt or "it is gone", called_off=True)
        outcome = self._change(permit)
        return Outcome(Result.UNKNOWN) if self.world.troubles["replies_lost"] else outcome

    def _change(self, permit):
        world, action = self.world, permit.action
        host = permit.offer.offer.host if permit.offer else world.nodes[permit.instance_id].machine.host
        if action in (Action.LAUNCH, Action.START) and world.is_broke(host.provider):
            return Outcome(Result.NO_CREDIT)
        if action is Action.LAUNCH:
            if (node := world.launch(permit.offer.offer, permit.label, permit.lease)) is None:
                return Outcome(Result.DECLINED, "the offer is gone")
            life = world.lives[node.id]
            life.listed_from = world.now + LISTED_LATE * bool(world.troubles["replies_lost"])
            life.pinned = any(x.label == permit.label and x.pinned for x in self.store.state.launches)
            return Outcome(Result.DONE, instance_id=node.id)
        node, life = world.nodes[permit.instance_id], world.lives[permit.instance_id]
        if action is Action.ADOPT:
            node.label = permit.label
            return Outcome(Result.DONE, instance_id=node.id)
        if action is Action.START:
            started = world.start_again(node)
            life.start_failed = not started
            if host.pooled and not started:
                world.stop(node)  # no start is queued there
                return Outcome(Result.DECLINED)
            return Outcome(Result.DONE if started else Result.QUEUED)
        if action in DESTRUCTIVE:
            self.referee.removal(node, action.value)
            {Action.STOP: world.stop, Action.DESTROY: world.destroy, Action.RESTART: world.reboot}[action](
                node
            )
            life.drains_since = None
        elif action is not Action.ATTACH_KEY:
            cordons = action is Action.CORDON
            life.drains_since = (life.drains_since or world.now) if cordons else None
            if permit.tell_host:
                if not world.answers(node):
                    return Outcome(Result.UNKNOWN)
                world.tell_to_end(node, cordons)
            if permit.tell_source and (world.troubles["source_down"] or world.database_down):
                return Outcome(Result.UNKNOWN)
            node.cordoned = cordons if permit.tell_source else node.cordoned
        return Outcome(Result.DONE)

    async def announce(self, record):
        return [alert.key for alert in record.alerts]

    def new_launch_id(self):
        return str(next(self._numbers))
