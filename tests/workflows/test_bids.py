"""Bids on real Temporal, with the simulated vast.ai and its hosts over sockets."""

import math

import httpx
import pytest

from activities.diagnose import Diagnostics
from fleetwarden.domain.events.peers import diagnosis_request
from fleetwarden.domain.model.actions import Action, Ground
from fleetwarden.domain.model.instances import Stage
from fleetwarden.domain.model.market import as_bid
from fleetwarden.domain.model.state import Order
from fleetwarden.domain.model.units import HOUR, MINUTE
from fleetwarden.history.audit.removals import audit_fleet
from fleetwarden.history.store.archive import Archive
from fleetwarden.history.store.rounds import newest_rounds
from fleetwarden.history.views.life import life_of
from fleetwarden.history.views.report import report_on
from fleetwarden.sim.world.engine import World
from fleetwarden.sim.world.node import Power
from tests.harness import fixed, per_hour, play, running, steps
from tests.vast_faults import Fault
from tests.web.serving import TOKEN, dashboard_of
from workflows.fleet import FleetWorkflow

BIDDING = {"interruptible": True}


def calm_world():
    """Only the test outbids."""
    return World(arrivals=per_hour(100), faults=False, outbid_every=math.inf)


def rent_on_bids(fleet, count, age=4 * HOUR):
    offers = sorted(fleet.simulation.world.market.offers.values(), key=lambda o: -o.host.download_mbps)
    return [fleet.rent(offer.id, age, as_bid(offer).host.bid) for offer in offers[:count]]


def make_the_first_bid_lose(fleet):
    """Until something is rented, a search finds only bids, on a least bid that has risen since."""
    world, provider = fleet.simulation.world, fleet.services.accounts[0].client
    search = provider.search
    fleet.simulation.vast.account.row_edits.update({id: {"min_bid": 0.01} for id in world.market.offers})

    async def bids_at_first(needs):
        offers = await search(needs)
        if world.books.labels:
            return offers
        fleet.simulation.vast.account.row_edits.clear()
        return [as_bid(offers[0])]

    provider.search = bids_at_first


async def assert_nothing_was_blamed(fleet, records):
    state = await fleet.state()
    assert not steps(records, Action.DIAGNOSE, "failed") and not steps(records, Action.RESTART)
    assert (state.breaker_latched_at, state.fault, state.failed_startups) == (None, None, 0)
    assert not any(record.failures for record in state.records.values())
    assert (await audit_fleet(fleet.connection.client, fleet.handle.id)).ungrounded == ()


@pytest.mark.parametrize("reply_is_lost", [False, True])
async def test_a_bid_that_loses_at_creation_is_counted_replaced_and_destroyed(
    temporal, tmp_path, reply_is_lost
):
    demand = fixed(0, min_instances=1)
    async with running(temporal, tmp_path, calm_world(), demand=demand, planner=BIDDING) as fleet:
        world = fleet.simulation.world
        make_the_first_bid_lose(fleet)
        if reply_is_lost:
            fleet.simulation.vast.faults.next("create", Fault.LOST_REPLY)
        records = await play(fleet, 2)
        lost = world.nodes[7001]
        assert lost.power is Power.OUTBID and (await fleet.state()).instances[lost.id].outbid
        in_full = sum(node.machine.host.price_per_hour for node in world.nodes.values())
        assert records[-1].figures.spend_per_hour == pytest.approx(in_full)
        while lost.id in world.nodes and world.now < lost.rented_at + 6 * HOUR:
            records.append(await fleet.round())
        assert [node.power for node in world.nodes.values()] == [Power.ON]
        assert [step.ground for step in steps(records, Action.DESTROY)] == [Ground.SURPLUS]
        assert [step.target for step in steps(records, Action.START)] == [lost.id]
        await assert_nothing_was_blamed(fleet, records)


async def test_a_whole_fleet_is_outbid_again_and_again_and_nothing_trips(temporal, tmp_path):
    config = {"demand": fixed(0, min_instances=5), "limits": {"max_instances": 5}, "planner": BIDDING}
    async with running(temporal, tmp_path, calm_world(), safety={"long_stopped": "2h"}, **config) as fleet:
        world, client = fleet.simulation.world, fleet.connection.client
        nodes = rent_on_bids(fleet, 4) + rent_on_bids(fleet, 1, age=25 * MINUTE)
        records = await play(fleet, 2)
        for _ in range(4):
            for node in nodes:
                world.outbid(node, back_in=12 * MINUTE)
            records += await play(fleet, 1)
            assert "5 outbid" in records[-1].summary and records[-1].figures.serving == 0
            records += await play(fleet, 3)
        records += await play(fleet, 16)
        assert [i.stage for i in (await fleet.state()).instances.values()] == [Stage.SERVING] * 5
        assert {step.action for step in steps(records)} <= {Action.DIAGNOSE, Action.START}
        assert [step.target for step in steps(records, Action.START)] == [node.id for node in nodes] * 4
        await assert_nothing_was_blamed(fleet, records)

        life = await life_of(Archive(client, fleet.handle.id), nodes[0].id)
        assert [m.text[:6] for m in life.moments if m.kind == "bid"] == ["Outbid", "It has"] * 4
        costs = (await report_on(newest_rounds(Archive(client, fleet.handle.id)), None)).costs
        assert all(each.interruptible for each in costs.instances)
        assert costs.by_purpose["stopped"] == pytest.approx(5 * 4 * 0.07 * 10 / 60, rel=0.15)


async def test_one_that_is_outbid_is_not_diagnosed_as_failed_whatever_the_rounds_remember(temporal, tmp_path):
    async with running(temporal, tmp_path, calm_world(), demand=fixed(0, min_instances=1)) as fleet:
        (node,), services = rent_on_bids(fleet, 1), fleet.services
        await play(fleet, 2)
        state = await fleet.state()
        request = diagnosis_request(state, state.instances[node.id], "a person asks")
        fleet.simulation.world.outbid(node, back_in=math.inf)
        fleet.simulation.world.advance_to(state.now + 3 * MINUTE)
        # Listed so, a rental on demand would have crashed.
        fleet.simulation.vast.account.row_edits[node.id] = {"intended_status": "running"}
        evidence = await Diagnostics(services).collect_evidence(request)
        finding = await Diagnostics(services).apply_rules(evidence.snapshot)
        assert finding.verdict == "unknown" and "outbid" in finding.cause


async def test_an_order_to_stop_waits_for_its_return_and_a_shutdown_leaves_nothing(temporal, tmp_path):
    config = {"demand": fixed(0, min_instances=2), "limits": {"max_instances": 2}, "planner": BIDDING}
    async with (
        running(temporal, tmp_path, calm_world(), safety={"long_stopped": "2h"}, **config) as fleet,
        dashboard_of(fleet) as url,
        httpx.AsyncClient(
            base_url=url, trust_env=False, headers={"Authorization": f"Bearer {TOKEN}"}
        ) as http,
    ):
        world = fleet.simulation.world
        returning, away = rent_on_bids(fleet, 2)
        await fleet.round()
        world.outbid(returning, back_in=20 * MINUTE)
        world.outbid(away, back_in=math.inf)
        await fleet.round()
        assert "Outbid" in (await http.get("/")).text
        assert "Times outbid" in (await http.get(f"/instance/{away.id}")).text
        assert "on a bid" in (await http.get("/market")).text

        await fleet.handle.signal(FleetWorkflow.remove, args=[returning.id, Order(Action.STOP)])
        records = await play(fleet, 1)
        assert returning.power is Power.OUTBID
        while not steps(records, Action.STOP, "done") and len(records) < 8:
            records.append(await fleet.round())
        (stop,) = world.books.removals
        assert (stop.node_id, stop.destroyed) == (returning.id, False)

        await fleet.handle.signal(FleetWorkflow.close)
        assert (await fleet.handle.result()).instances == world.nodes == {}
        assert (await audit_fleet(fleet.connection.client, fleet.handle.id)).ungrounded == ()
