"""What each trouble and order does. The part after `yield` is its end."""

import math
from contextlib import suppress
from dataclasses import replace
from random import Random

from fleetwarden.domain.directives.signals import read_words
from fleetwarden.domain.events import additions, directives, orders, rollouts
from fleetwarden.domain.model.actions import Action
from fleetwarden.domain.model.rollout import RolloutTerms
from fleetwarden.domain.model.state import Order
from fleetwarden.domain.planner.directives import reviewed
from fleetwarden.errors import InputError
from fleetwarden.sim.world.node import Power

HOUR = 3600.0


def happen(rig, event):
    """A kind without a function of its own only has to be noted in `world.troubles`."""
    rig.world.troubles[event.kind] += 1
    if action := globals().get(event.kind):
        yield from action(rig, event) or [None]
    else:
        yield
    rig.world.troubles[event.kind] = max(rig.world.troubles[event.kind] - 1, 0)  # lost data ends a pause


def _some(rig, event):
    running = [node for node in rig.world.nodes.values() if node.power is Power.ON]
    return Random(event.luck).sample(running, math.ceil(event.size * len(running)))


def _give(rig, command, *arguments):
    with suppress(InputError):
        rig.store.state = command(rig.store.state, *arguments)
        return True
    return False


def _directed(state, words, policy, now):
    """As the command line gives it, which refuses a directive that cannot stand."""
    return directives.add_directive(state, reviewed(read_words(words), state, policy, now)[0])


def _direct(rig, event, words):
    length = "" if event.hours == math.inf else f" --for {event.hours * 60:.0f}m"
    return _give(rig, _directed, words + length, rig.policy, rig.now())


def gpus_die(rig, event):
    for node in _some(rig, event):
        node.dies_at = min(node.dies_at, rig.world.now)


def hosts_hang(rig, event):
    lives = [rig.world.lives[node.id] for node in _some(rig, event)]
    for life in lives:
        life.hung = True
    yield
    for life in lives:
        life.hung = False


def listing_blank(rig, event):
    rig.blank_at = rig.world.now


def labels_change(rig, event):
    for node in _some(rig, event):
        # Nothing would ever mark an unknown one as ours. A pod's label is not its name.
        if node.id in rig.store.state.instances and not node.machine.host.pooled:
            node.label = "my notebook"


def credit_out(rig, event):
    for node in rig.world.nodes_at("vast").values():
        rig.world.stop(node)
        rig.world.lives[node.id].drains_since = None


def runpod_credit_out(rig, event):
    for node in rig.world.nodes_at("runpod").values():
        rig.world.destroy(node)


def prices_rise(rig, event):
    """The size is a factor."""
    for node in rig.world.nodes.values():
        host = node.machine.host
        if not host.interruptible:
            dearer = replace(host, price_per_hour=host.price_per_hour * event.size)
            node.machine = replace(node.machine, host=dearer)


def database_down(rig, event):
    world = rig.world
    world.outage = (world.now, world.now + event.hours * HOUR)


def clock_jumps(rig, event):
    """The size is in hours."""
    rig.world.skew += event.size * HOUR


def data_lost(rig, event):
    rig.go_on_with(rig.new_store())


def second_controller(rig, event):
    rig.second = second = rig.second or rig.new_store()
    yield
    rig.second = None if rig.second is second else rig.second


def _new_image(rig, event, kind):
    """The size says whether a rollout is started. A person takes a bad image back at the end."""
    world, image = rig.world, f"{kind} {event.hour} {event.luck}"
    world.images.append(image)
    if event.size:
        _give(rig, rollouts.start_rollout, RolloutTerms())
    yield
    if kind != "sound":
        world.images.remove(image)


def image_sound(rig, event):
    return _new_image(rig, event, "sound")


def image_broken(rig, event):
    return _new_image(rig, event, "broken")


def image_slow(rig, event):
    return _new_image(rig, event, "slow")


def image_unsuited(rig, event):
    return _new_image(rig, event, "unsuited")


def abort_rollout(rig, event):
    if _give(rig, rollouts.abort_rollout):
        rig.world.aborted.add(rig.world.images[-1])


def pause(rig, event):
    _give(rig, orders.pause)
    yield
    if rig.world.troubles["pause"] <= 1:
        _give(rig, orders.resume)


def _unpin(rig, ids):
    for id in ids:
        _give(rig, orders.pin, id, False)
        rig.world.lives[id].pinned = False


def pin(rig, event):
    ids = [node.id for node in _some(rig, event) if _give(rig, orders.pin, node.id, True)]
    for id in ids:
        rig.world.lives[id].pinned = True
    yield
    _unpin(rig, ids)


def _remove(rig, event, order, *notes):
    for node in _some(rig, event):
        if _give(rig, orders.remove, node.id, order):
            rig.world.lives[node.id].ordered.update(notes)


def remove(rig, event):
    _remove(rig, event, Order(), "destroy")


def remove_now(rig, event):
    _remove(rig, event, Order(drain=False), "destroy", "now")


def remove_stop(rig, event):
    _remove(rig, event, Order(Action.STOP), "stop")


def remove_replace(rig, event):
    _remove(rig, event, Order(replace=True), "destroy")


def restart(rig, event):
    for node in _some(rig, event):
        if _give(rig, orders.restart, node.id):
            rig.world.lives[node.id].ordered.add("restart")


def cap(rig, event):
    """The size is a share of the spend at that time."""
    world = rig.world
    amount = round(max(event.size * world.cost_per_hour, 0.5), 2)
    if _direct(rig, event, f"cap {amount}"):
        world.caps.append((amount, rig.now() + event.hours * HOUR))


def budget(rig, event):
    world = rig.world
    world.budget = round(max(event.size * world.cost_per_hour, 1.0), 2)
    yield
    world.budget = 10.0


def keep(rig, event):
    if _direct(rig, event, f"keep {event.size}"):
        rig.world.kept.append((event.size, rig.now() + event.hours * HOUR))


def min_instances(rig, event):
    rig.world.min_instances = event.size
    yield
    rig.world.min_instances = 0


def expect(rig, event):
    _give(rig, directives.request_directive, f"expect {event.size} --at 'in 3 hours'")


def offers(rig, event):
    _direct(rig, event, "offers --gpu 'RTX 4090'")


def ban(rig, event):
    for node in _some(rig, event):
        _give(rig, orders.ban, node.machine.host.machine_id)


def launch(rig, event):
    """The size says whether it is pinned."""
    offer_id = Random(event.luck).choice(list(rig.world.market.offers))
    _give(rig, additions.launch, offer_id, bool(event.size))
    machine_id = rig.world.market.offers[offer_id].host.machine_id
    yield
    for errand in rig.store.state.errands:
        if errand.target == offer_id and errand.is_open:
            rig.store.state = replace(rig.store.state, errands=())
    _unpin(rig, [id for id, node in rig.world.nodes.items() if node.machine.host.machine_id == machine_id])


def adopt_pinned(rig, event):
    """An instance that runs something else. It stays pinned, and so it is no trouble that could end."""
    world = rig.world
    offer = Random(event.luck).choice(list(world.market.offers.values()))
    node = world.rent(offer.id, "my notebook", age=5 * HOUR)
    node.dies_at = math.inf
    world.lives[node.id].foreign = world.lives[node.id].pinned = True
    _give(rig, additions.adopt, node.id, True)


def ack(rig, event):
    """A person who acknowledges every alert for as long as this lasts."""


def reset_breaker(rig, event):
    _give(rig, orders.reset_breaker)
