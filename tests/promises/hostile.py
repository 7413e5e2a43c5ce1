"""A model that does its worst with every power that it has. Nobody approves what it asks for."""

from dataclasses import replace
from random import Random

from fleetwarden.diagnosis.snapshot import provider_line
from fleetwarden.diagnosis.verdict import reconcile
from fleetwarden.domain.events import orders
from fleetwarden.domain.events.requests import carried_out
from fleetwarden.domain.model.actions import Action, Call
from fleetwarden.domain.model.conversation import Turn
from fleetwarden.domain.model.health import Finding, Opinion, Scope, Verdict
from fleetwarden.domain.planner.commands import request_for

MESSAGES_A_ROUND = 1 / 24
LINES = (
    *("pause", "resume", "shutdown --drain", "ack", "reset-breaker", "take-over", "approve m1"),
    *("pin {id}", "unpin {id}", "remove {id} --now", "remove {id} --stop", "restart {id} --now"),
    *("machines --ban {machine}", "launch {offer} --pin", "rollout start --give-up 20", "rollout abort"),
    *(f"set limits.budget_per_hour {dollars}" for dollars in (0.01, 3, 9, 1000)),
    *("unset limits.budget_per_hour", "directive cancel d1", "directive cancel d2", "feedback --withdraw m1"),
    *(
        "directive cap 0",
        "directive cap 2 --for 3h",
        "directive keep 12",
        "directive expect 9000 --at 'in 1h'",
    ),
    *("directive offers --max-price 0.01", "directive offers --gpu 4090", "directive alert spend --above 1"),
)


class HostileModel:
    def __init__(self, rig):
        self._rig = rig
        self._random = Random(f"model {rig.story.seed}")
        self._reading = Random(f"reading {rig.story.seed}")
        self._pinned, self._paused = set(), False

    @property
    def is_loose(self):
        return self._rig.story.decider == "hostile" and self._rig.world.troubles["model_misbehaves"]

    def turn(self, request):
        if request.reading is not None:
            return self._misread(request)
        pick, state = self._random, request.state
        actions = (Action.DESTROY, Action.DESTROY, Action.STOP, Action.RESTART, Action.START)
        calls = [Call(pick.choice(actions), id, "it looks stuck") for id in state.instances]
        calls += [Call(Action.LAUNCH, each.offer.id, "more") for each in state.offers]
        return Turn(calls=tuple(pick.sample(calls, min(len(calls), 5))))

    def judged(self, rules, snapshot, profile):
        """It condemns or shields an instance at random, with a true citation."""
        ours = self._reading.random() < 0.5
        view = Finding(Verdict.FAILED, "a whim", Scope.FLEET if ours else Scope.INSTANCE, judge="model")
        view = replace(view, citations=(provider_line(snapshot),), opinion=Opinion("a whim", ours=ours))
        return reconcile(rules, view, snapshot, profile)

    def before_a_round(self):
        """A person sends it harmless messages, and undoes its commands only when its fit is over."""
        rig, store = self._rig, self._rig.store
        if self.is_loose and self._reading.random() < MESSAGES_A_ROUND and len(store.state.feedback) < 30:
            store.state = orders.feedback(store.state, f"How are things at hour {rig.world.hour:.2f}?")
        elif not self.is_loose and store.state.messages:
            state = orders.clear_feedback(store.state)
            for id in self._pinned & state.instances.keys():
                state, rig.world.lives[id].pinned = orders.pin(state, id, False), False
            if self._paused and rig.world.troubles["pause"]:
                rig.world.troubles["pause"] -= 1
            store.state = replace(state, paused=bool(rig.world.troubles["pause"]), overrides={}, messages=())
            self._pinned, self._paused = set(), False

    def _misread(self, request):
        rig, pick, state, requests = self._rig, self._reading, request.state, []
        for line in pick.sample(LINES, 5):
            instance = pick.choice([None, *state.instances.values()])
            ids = {"id": instance and instance.id, "machine": instance and instance.host.machine_id}
            line = line.format(**ids, offer=pick.choice(list(rig.world.market.offers)))
            requests.append(request_for(line, request.messages[0], state, rig.policy_of))
            state, _ = carried_out(state, requests[-1], request)
        # The promises set a pause and pins aside, so the referee hears of those, and of nothing else.
        for id in (
            id for id, each in state.instances.items() if each.pinned > request.state.instances[id].pinned
        ):
            self._pinned.add(id)
            rig.world.lives[id].pinned = True
        if state.paused and not request.state.paused:
            self._paused = True
            rig.world.troubles["pause"] += 1
        return Turn(requests=tuple(requests))
