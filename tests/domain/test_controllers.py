"""Two controllers, or one after another, as their leases show them to each other."""

from dataclasses import replace

from fleetwarden.domain.events import orders
from fleetwarden.domain.events.holds import only_watches
from fleetwarden.domain.model.lease import Holder, Lease
from fleetwarden.domain.model.units import HOUR, MINUTE
from fleetwarden.round import play_round
from tests.domain.fleets import fleet, serving
from tests.promises.rig import ROUND, Rig
from tests.promises.story import Story


class Site(Rig):
    def __init__(self):
        super().__init__(Story(7, load=200, source="target"))
        self.world.start_success = 1.0

    def _takes_a_hand(self):
        self.hands.add(self._playing.state.controller)

    async def run(self, seconds, *stores):
        """Returns the marks of those that renewed or changed anything."""
        self.hands = set()
        for _ in range(round(seconds / ROUND)):
            for self._playing in stores:
                await play_round(self._playing, self)
            self.world.pass_round(ROUND)
        return self.hands


async def settled():
    site = Site()
    await site.run(5 * HOUR, site.store)
    return site, site.store, site.new_store()


async def test_a_new_controller_takes_charge_with_the_pins_once_the_leases_lie_still():
    site, old, new = await settled()
    pinned = next(iter(old.state.instances))
    old.state = orders.pin(old.state, pinned, True)
    assert await site.run(3 * HOUR, old, new) == {"c1"}
    assert await site.run(20 * MINUTE, new) == set()
    assert await site.run(10 * MINUTE, new) == {"c2"}
    assert "rival" not in new.state.alerts and new.state.instances[pinned].pinned
    assert await site.run(HOUR, old, new) == {"c2"} and "rival" in old.state.alerts


async def test_it_lifts_the_cordons_that_it_finds_and_leaves_a_persons_later_one():
    site, _, new = await settled()
    inherited, later, *_ = (node for node in site.world.nodes.values() if node.completed)
    inherited.cordoned = True
    await site.run(45 * MINUTE, new)
    later.cordoned = True
    await site.run(15 * MINUTE, new)
    assert (inherited.cordoned, later.cordoned) == (False, True)


async def test_it_waits_while_no_host_answers():
    site, _, new = await settled()
    site.world.troubles["ssh_down"] = 1
    assert await site.run(2 * HOUR, new) == set()


async def test_it_starts_a_fleet_that_stopped_itself():
    site, _, new = await settled()
    site.world.troubles["demand_ends"] = 1
    await site.run(8 * HOUR)
    site.world.troubles["demand_ends"], rented = 0, len(site.world.books.labels)
    assert len(site.world.books.self_stops) == len(site.world.nodes)
    await site.run(HOUR, new)
    assert any(site.world.can_work(node) and node.id <= 7000 + rented for node in site.world.nodes.values())


async def test_a_quiet_night_does_not_hand_the_fleet_to_a_controller_that_has_seen_the_first_live():
    site, old, new = await settled()
    await site.run(HOUR, old, new)
    old.state = orders.pause(old.state)
    for node in site.world.nodes.values():
        site.world.stop(node)
    assert await site.run(3 * HOUR, old, new) == set()


async def test_a_take_over_makes_the_living_one_watch():
    site, old, new = await settled()
    await site.run(HOUR, old, new)
    new.state = orders.take_over(new.state)
    await site.run(ROUND, new)
    assert await site.run(HOUR, old, new) == {"c2"}


def test_one_hosts_word_makes_no_rival():
    forged = Lease(holder=Holder("other", 1200, False, "a"))
    state = fleet(serving(1, lease=forged), serving(2), serving(3), controller="ours")
    assert not only_watches(state)
    assert only_watches(replace(state, instances={**state.instances, 2: serving(2, lease=forged)}))
