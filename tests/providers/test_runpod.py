"""What only RunPod does."""

import base64
import random
from dataclasses import replace
from functools import partial

import pytest

from fleetwarden.clients.provider import Unreadable
from fleetwarden.domain.model.actions import Result
from fleetwarden.domain.model.market import RentalStatus
from fleetwarden.errors import Unavailable
from fleetwarden.providers.launch import ENV_LIMIT, ONSTART_LIMIT
from fleetwarden.providers.runpod.catalog import Catalog, gpu_name, pools_in
from fleetwarden.sim.runpod.account import Problem
from fleetwarden.sim.servers import API_KEY
from tests.providers.conftest import LABEL, NEEDS, SPEC
from tests.unreliable_runpod import Mishap


async def answer_with(site, id, **changes):
    """The next read gets this pod's row, with the changes."""
    (row,) = (await site.server.account.page({}))["pods"]
    await site.client.list_fleet("provers")
    site.server.mishaps.append(Mishap("GET", 200, {"pods": [row | changes]}))
    (listed,) = await site.client.list_fleet("provers")
    return listed


async def test_a_create_asks_for_what_the_workload_needs(site):
    needs = NEEDS.model_copy(update={"cuda": 13, "ram_gb": 240, "cpu_cores": 25})
    id = (
        await site.create("fleetwarden:" + "x" * 48 + ":a1", needs, replace(SPEC, ports=(8000,)))
    ).instance_id
    body = site.server.requests[-1][2]
    assert body["gpu"] | {"id": ""} == {
        "id": "",
        "count": 1,
        "minCudaVersion": "13.0",
        "minRamPerGpu": 240,
        "minVcpuCountPerGpu": 25,
    }
    assert (body["disk"], body["mounts"]) == (50, {"persistent": {"size": 200, "path": "/data"}})
    assert body["ports"] == ["22/tcp", "8000/tcp"] and len(body["dataCenterIds"]) == 1
    assert len(body["name"]) == 60 and body["name"].startswith(f"{id} ")
    assert [row.rental.id for row in await site.client.list_fleet("x" * 48)] == [id]


async def test_without_a_volume_a_pod_says_that_it_keeps_no_disk(site):
    host = (
        await site.client.show(await site.running(needs=NEEDS.model_copy(update={"volume": ""})))
    ).rental.host
    assert (host.keeps_disk, host.disk_per_hour) == (False, 0)


async def test_the_largest_launch_fits_into_a_pod(site):
    noise = base64.b64encode(random.Random(1).randbytes(ENV_LIMIT + ONSTART_LIMIT)).decode()
    env = {f"FW_{n}": noise[n : n + 192] for n in range(0, ENV_LIMIT, 192)}
    assert (
        await site.create(spec=replace(SPEC, env=env, onstart=noise[-ONSTART_LIMIT:]))
    ).result is Result.DONE


async def test_stock_that_is_not_there_declines(site):
    for pool in site.server.account.pools.all:
        pool.machines = 0
    outcome = await site.create()
    assert outcome.result is Result.DECLINED and "no longer any instances" in outcome.detail


@pytest.mark.parametrize(
    ("mishap", "result", "rented"),
    [
        (Mishap("POST", 429, headers={"Retry-After": "2"}), Result.DONE, 1),
        (Mishap("POST", 429, headers={"Retry-After": "3600"}), Result.DECLINED, 0),
        (Mishap("POST", 403, "a page from a proxy"), Result.UNKNOWN, 0),
        (Mishap("POST", 408), Result.UNKNOWN, 0),
    ],
)
async def test_only_runpods_own_refusal_proves_that_nothing_was_rented(site, mishap, result, rented):
    site.server.mishaps.append(replace(mishap))
    assert ((await site.create()).result, len(site.world.nodes)) == (result, rented)


async def test_a_listing_is_whole_or_an_error(site):
    ids = [await site.running(f"{LABEL}{n}") for n in range(3)]
    site.server.account.page = partial(site.server.account.page, most=2)
    assert [row.rental.id for row in await site.client.list_fleet("provers")] == ids
    endless = {"pods": [], "pagination": {"hasNextPage": True, "nextCursor": "1"}}
    for body in ({}, {"pods": None}, {"pods": [{"id": "a", "status": "RUNNING"}]}, endless):
        site.server.mishaps[:] = [Mishap("GET", 200, body, times=100)]
        with pytest.raises(Unavailable):
            await site.client.list_fleet("provers")


async def test_a_404_from_something_in_between_is_no_proof_that_a_pod_is_gone(site):
    id = await site.running()
    await site.client.show(id)
    site.server.mishaps.append(Mishap("GET", 404, "Not Found"))
    with pytest.raises(Unavailable):
        await site.client.show(id)


@pytest.mark.parametrize(
    ("changes", "status", "reachable"),
    [
        ({"name": "renamed by a person"}, RentalStatus.RUNNING, True),
        ({"runtime": None}, RentalStatus.LOADING, False),
        ({"status": "EXITED", "cost": 0}, RentalStatus.STOPPED, False),
        ({"status": "ERROR"}, RentalStatus.OFFLINE, False),
        ({"status": "MIGRATING"}, RentalStatus.OTHER, False),
    ],
)
async def test_a_status_is_read_with_care(site, changes, status, reachable):
    id = await site.running()
    row = await answer_with(site, id, **changes)
    assert (row.rental.id, row.rental.status, bool(row.ssh)) == (id, status, reachable)


async def test_a_pod_without_a_price_is_unreadable(site):
    id = await site.running()
    assert await answer_with(site, id, cost=None) == Unreadable(LABEL, id)


async def test_a_copy_of_a_pod_is_not_the_fleets(site):
    id = await site.running()
    (row,) = (await site.server.account.page({}))["pods"]
    copy = row | {"id": "copy", "createdAt": "2030-01-01T00:00:00Z"}
    site.server.mishaps.append(Mishap("GET", 200, {"pods": [copy, row]}))
    (ours,), (other,) = await site.client.list_fleet("provers"), site.client.others
    assert ours.rental.id == id != other.rental.id
    await site.client.stop(id)
    assert site.server.requests[-1][1] == f"/v2/pods/{row['id']}/action"


async def test_a_start_whose_gpu_is_taken_is_declined_and_not_queued(site):
    id = await site.running()
    await site.client.stop(id)
    site.world.start_success = 0
    assert (await site.client.start(id)).result is Result.DECLINED


@pytest.mark.parametrize(
    ("theirs", "ours", "compute_cap"),
    [
        ("NVIDIA GeForce RTX 5090", "RTX 5090", 1200),
        ("NVIDIA GeForce RTX 4080 SUPER", "RTX 4080S", 890),
        ("NVIDIA GeForce RTX 3090 Ti", "RTX 3090 Ti", 860),
        ("NVIDIA RTX 5000 Ada Generation", "RTX 5000Ada", 890),
        ("NVIDIA RTX A5000", "RTX A5000", 860),
        ("NVIDIA A100 80GB PCIe", "A100 PCIE", 800),
        ("NVIDIA A100-SXM4-80GB", "A100 SXM4", 800),
        ("NVIDIA H100 80GB HBM3", "H100 SXM", 900),
        ("NVIDIA L40S", "L40S", 890),
        ("NVIDIA RTX PRO 6000 Blackwell Server Edition", "RTX PRO 6000 S", 1200),
        ("Tesla V100-SXM2-32GB", "Tesla V100", 700),
    ],
)
def test_gpus_have_our_names_and_their_compute_capability(theirs, ours, compute_cap):
    places = [
        {"id": id, "availability": "LOW"} for id in ("EUR-IS-1", "US-CA-2", "CA-MTL-1", "AP-JP-1", "EU-1")
    ]
    gpu = {
        "id": theirs,
        "manufacturer": "NVIDIA",
        "memory": 24,
        "price": {"secure": 1},
        "dataCenters": places,
    }
    catalog = Catalog.model_validate({"gpus": [gpu]})
    fitting = list(pools_in(catalog, NEEDS.model_copy(update={"compute_cap": compute_cap})))
    assert gpu_name(theirs) == ours and [p.offer.host.country for p in fitting] == [
        "IS",
        "US",
        "CA",
        "JP",
        "",
    ]
    assert not list(pools_in(catalog, NEEDS.model_copy(update={"compute_cap": compute_cap + 1})))


async def test_a_listing_that_lacks_a_pod_is_no_proof_that_it_is_gone(site):
    id, restarted = await site.running(), site.connect().client
    site.server.mishaps.append(Mishap("GET", 200, {"pods": []}, times=3))
    assert (await restarted.destroy(id)).result is Result.UNKNOWN
    with pytest.raises(Unavailable):
        await restarted.show(id)
    assert (await site.client.show(id)).rental.id == id, "the reply to its create named it"
    site.world.destroy(site.world.nodes[id])
    await site.simulation.clock.sleep(20 * 60)
    assert await restarted.show(id) is None


async def test_an_error_that_echoes_a_request_shows_no_key_and_no_part_of_the_start_script(site):
    async def echo(body):
        raise Problem(422, f"bad {API_KEY} {body['env']['FW_POD_0']}")

    site.server.account.create = echo
    assert (await site.create()).detail.endswith("bad [redacted] [secret]")
