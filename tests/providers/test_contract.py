"""What `Provider` promises, asked of each provider's real client, with its simulator behind a socket."""

import math

import pytest
from pydantic import SecretStr

from fleetwarden.config.environment import Secrets
from fleetwarden.domain.model.actions import Result
from fleetwarden.domain.model.market import RentalStatus
from fleetwarden.errors import AccessDenied, Unavailable
from fleetwarden.sim.world.node import Power
from tests.providers.conftest import LABEL, NEEDS, SPEC
from tests.unreliable_runpod import Mishap
from tests.vast_faults import Canned

pytestmark = pytest.mark.parametrize("site", ["vast", "runpod"], indirect=True)


def fails_after_a_create(site):
    if site.name == "vast":
        site.server.faults.next("create", Canned(500, "Internal Server Error", takes_effect=True))
    else:
        site.server.mishaps.append(Mishap("POST", 500, takes_effect=True))


async def test_offers_name_their_provider_and_meet_the_needs(site):
    offers = await site.client.search(
        NEEDS.model_copy(update={"gpu_names": ("RTX 4090",), "countries": ("US",)})
    )
    assert offers and all(offer.id in site.account.ids and offer.stock >= 1 for offer in offers)
    assert {(o.host.provider, o.host.gpu_name, o.host.country) for o in offers} == {
        (site.name, "RTX 4090", "US")
    }


async def test_an_instance_is_listed_as_it_was_offered_and_comes_up(site):
    offer = (await site.client.search(NEEDS))[0]
    id = (await site.client.create(offer.id, LABEL, SPEC)).instance_id
    (row,) = await site.client.list_fleet("provers")
    assert id in site.account.ids and (row.rental.id, row.label, row.ssh) == (id, LABEL, ())
    for name in ("machine_id", "gpu_name", "provider", "keeps_disk", "price_per_hour", "disk_per_hour"):
        assert getattr(row.rental.host, name) == pytest.approx(getattr(offer.host, name)), name
    site.world.advance_to(site.world.nodes[id].ready_at)
    row = await site.client.show(id)
    assert row.rental.status is RentalStatus.RUNNING and row.ssh and row.image == SPEC.image
    assert "entrypoint starting" in await site.client.logs(id)


async def test_a_listing_has_only_that_fleet(site):
    ours, _ = await site.running(), await site.running("fleetwarden:provers2:a1")
    assert [row.rental.id for row in await site.client.list_fleet("provers")] == [ours]
    assert [row.rental.id for row in await site.client.list_labelled([LABEL, "absent"])] == [ours]


async def test_a_new_controller_can_stop_start_restart_and_destroy(site):
    id = await site.running()
    node, price = site.world.nodes[id], (await site.client.show(id)).rental.host.price_per_hour

    assert (await site.connect().client.stop(id)).result is Result.DONE
    stopped = (await site.connect().client.show(id)).rental
    assert (node.power, stopped.holds_gpu, stopped.wants_gpu) == (Power.STOPPED, False, False)
    assert stopped.host.price_per_hour == pytest.approx(price), "the budget must know what a start costs"

    assert (await site.client.start(id)).result is Result.DONE and node.power is Power.ON
    assert (await site.client.reboot(id)).result is Result.DONE and site.world.books.reboots == 1
    for client in (site.connect().client, site.client):
        assert (await client.destroy(id)).result is Result.DONE
    assert not site.world.nodes and await site.client.show(id) is None


async def test_a_create_that_fails_after_renting_is_unknown_sent_once_and_found(site):
    fails_after_a_create(site)
    assert (await site.create()).result is Result.UNKNOWN
    assert [row.rental.id for row in await site.client.list_labelled([LABEL])] == list(site.world.nodes)
    assert len(site.world.nodes) == 1


async def test_without_credit_a_create_says_so(site):
    site.world.credit, site.simulation.runpod.account.has_credit = -math.inf, False
    assert (await site.create()).result is Result.NO_CREDIT


async def test_a_dry_run_changes_nothing(site):
    id, client = await site.running(), site.connect(dry_run=True).client
    outcomes = [await change(id) for change in (client.stop, client.start, client.reboot, client.destroy)]
    outcomes.append(await client.create((await client.search(NEEDS))[0].id, LABEL, SPEC))
    assert {each.result for each in outcomes} == {Result.DRY_RUN}
    assert [node.power for node in site.world.nodes.values()] == [Power.ON] and not site.world.books.reboots


async def test_a_wrong_key_is_named_and_not_shown(site):
    key = SecretStr("another-key-0123")
    client = site.connect(Secrets.model_construct(vast_api_key=key, runpod_api_key=key)).client
    with pytest.raises(AccessDenied, match=f"{site.name.upper()}_API_KEY") as error:
        await client.list_fleet("provers")
    assert "0123" not in str(error.value)


async def test_while_it_is_down_reads_raise_and_changes_do_not(site):
    id = await site.running()
    await site.client.list_fleet("provers")
    await site.server.aclose()
    for read in (site.client.list_fleet("provers"), site.client.show(id), site.client.search(NEEDS)):
        with pytest.raises(Unavailable):
            await read
    assert (await site.client.stop(id)).result in (Result.DECLINED, Result.UNKNOWN)
    assert (await site.client.destroy(id)).result is Result.UNKNOWN
