"""The dashboard over HTTP, without a browser."""

import asyncio
import json
import re
import socket
import sys
from contextlib import AsyncExitStack
from datetime import UTC, datetime

import httpx
import pytest
from pydantic import SecretStr

from fleetwarden.config.environment import Secrets
from fleetwarden.domain.model.units import HOUR
from fleetwarden.errors import InputError, Unavailable
from fleetwarden.runtime.dashboard import beside_worker
from fleetwarden.sim.servers import API_KEY
from tests.harness import fixed, play, rent, running
from tests.web.serving import MARKUP, TOKEN, dashboard_of

PAGES = ("/", "/agent", "/market", "/market?show=machines", "/money", "/instance/7001", "/instance/7001/logs")
BEARER = {"Authorization": f"Bearer {TOKEN}"}


def client(url, **options):
    return httpx.AsyncClient(base_url=url, trust_env=False, timeout=30, **options)


def fails(text):
    async def fail(*_):
        raise Unavailable(text)

    return fail


async def shows(http, pattern, path="/"):
    async with asyncio.timeout(30):
        while not re.search(pattern, (await http.get(path)).text):
            await asyncio.sleep(0.05)


async def test_only_the_token_lets_in_and_only_our_own_forms_steer(temporal, tmp_path):
    async with (
        running(temporal, tmp_path, demand=fixed(0, min_instances=1)) as fleet,
        dashboard_of(fleet) as url,
        dashboard_of(fleet, read_only=True) as read_only,
        client(url) as http,
    ):
        (node,) = rent(fleet, 1)
        await play(fleet, 1)
        for path in (*PAGES, "/changes", "/nothing", "/?token=wrong", "/?token=", "/?token=%ff"):
            refused = await http.get(path)
            assert refused.status_code == 401 and fleet.settings.fleet.name not in refused.text, path
        assert (await http.post("/steer/pause")).status_code == 401

        entry = await http.post("/sign-in", data={"token": TOKEN, "back": "//elsewhere.invalid/"})
        assert entry.headers["Location"] == "/"
        assert "HttpOnly" in entry.headers["Set-Cookie"] and TOKEN not in entry.headers["Set-Cookie"]
        home = await http.get("/")
        assert "frame-ancestors 'none'" in home.headers["Content-Security-Policy"]
        key = re.search(r'name="key" value="(\w+)"', home.text)[1]

        for form, headers in (
            ({}, {}),
            ({"key": "0" * len(key)}, {}),
            ({"key": key}, {"Origin": "http://127.0.0.1:1"}),
            ({"key": key}, {"Origin": "null"}),
            ({"key": key}, {"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "document"}),
        ):
            assert (await http.post("/steer/pause", data=form, headers=headers)).status_code == 403
        assert (await http.get("/steer/pause")).status_code == 405
        assert (await http.post(f"{read_only}/steer/pause", data={"key": key})).status_code == 403
        for path in PAGES:
            shown = await http.get(read_only + path)
            assert shown.status_code == 200 and "/steer/" not in shown.text and key not in shown.text, path
            assert temporal.ui_url not in shown.text, path  # a watcher could steer from there

        asked = await http.post("/steer/remove", data={"key": key, "id": node.id})
        assert f"Remove instance {node.id}?" in asked.text
        wrong = await http.post("/steer/pin", data={"key": key, "id": "seven"}, follow_redirects=True)
        assert "is not an id" in wrong.text
        state = await fleet.state()
        assert not state.paused and not state.orders


async def test_pages_add_no_history_and_show_neither_markup_nor_secrets(temporal, tmp_path):
    secret = "correct-horse-battery"
    secrets = Secrets.model_construct(vast_api_key=SecretStr(API_KEY), curio_db_password=SecretStr(secret))
    async with (
        running(temporal, tmp_path, secrets=secrets, demand=fixed(0, min_instances=1)) as fleet,
        dashboard_of(fleet) as url,
        client(url, headers=BEARER) as http,
    ):
        rent(fleet, 1)
        await play(fleet, 1)
        await fleet.handle.signal("feedback", f"{MARKUP} {secret} `{MARKUP}`")
        await fleet.handle.signal("ban", args=[5, f"{MARKUP} {API_KEY}"])
        await fleet.handle.signal("withdraw", f"`{MARKUP[:20]}`")  # its refusal is an alert
        await play(fleet, 2)
        await fleet.state()
        before = (await fleet.handle.describe()).history_length

        odd = "?q=<script>&sort=<script>&show=<script>&span=<script>&before=²&most=<script>&sent=<script>"
        replies = [
            await http.get(path) for path in (*PAGES, *(path + odd for path in PAGES if "?" not in path))
        ]
        assert {reply.status_code for reply in replies} == {200}
        text = "".join(reply.text for reply in replies)
        assert "&lt;img src=x" in text and "[redacted]" in text
        for unwanted in ("<img src=x", "<script>", secret, API_KEY, TOKEN):
            assert unwanted not in text
        assert (await fleet.handle.describe()).history_length == before


async def test_it_says_when_there_is_no_fleet_when_data_is_stale_and_when_the_worker_is_down(
    temporal, tmp_path, monkeypatch
):
    monkeypatch.setattr("fleetwarden.operations.link.QUERY_TIMEOUT", 0.5)
    monkeypatch.setattr("fleetwarden.web.live.LOOK_EVERY", 0.1)
    monkeypatch.setattr("fleetwarden.web.live.RETRY_AFTER", 0.1)

    async with AsyncExitStack() as worker:
        fleet = await worker.enter_async_context(running(temporal, tmp_path))
        async with dashboard_of(fleet) as url, client(url, headers=BEARER) as http:
            await shows(http, "has not been started")
            await play(fleet, 1)
            await shows(http, "Round 1")
            with monkeypatch.context() as broken:
                broken.setattr(
                    fleet.services.accounts[0].client, "list_fleet", fails("The listing timed out.")
                )
                await play(fleet, 1)
            await shows(http, "The provider cannot be read.*as of 01 Jan 00:00", "/money")
            fleet.simulation.world.advance_to(fleet.simulation.world.now + HOUR)
            await shows(http, "This data is stale")
            await worker.aclose()
            await shows(http, "The controller is down")
            paused = await http.post("/steer/pause", follow_redirects=True)
            assert "takes effect before that controller" in paused.text
            await shows(http, "Resume")


async def test_gpu_load_outlasts_its_run_and_a_rollout_can_be_started_and_aborted(temporal, tmp_path):
    config = {"fleet": {"round_interval": "1h"}, "demand": fixed(0, min_instances=1)}  # a run for each round
    async with (
        running(temporal, tmp_path, **config) as fleet,
        dashboard_of(fleet) as url,
        client(url, headers=BEARER, follow_redirects=True) as http,
    ):
        await play(fleet, 1)
        workload = fleet.settings.workload.model_copy(update={"image": "example/prover:2"})
        secrets = Secrets.model_construct(vast_api_key=SecretStr(API_KEY))
        fleet.services.take_up(fleet.settings.model_copy(update={"workload": workload}), secrets)
        await play(fleet, 1)
        await shows(http, "Start a rollout")
        await shows(http, r'data-label="GPU load">\s*<svg')

        await http.post("/steer/start-rollout", data={"confirmed": "yes"})
        await shows(http, "(?s)0 of 1 replaced.*To the image <code>example/prover:2")
        await http.post("/steer/abort-rollout", data={"confirmed": "yes"})
        assert (await fleet.state()).rollout.stage in ("aborting", "aborted")


async def test_a_dashboard_that_cannot_listen_does_not_stop_the_worker(temporal, tmp_path, monkeypatch):
    async with running(temporal, tmp_path) as fleet:
        with socket.create_server(("127.0.0.1", 0)) as taken:
            port = taken.getsockname()[1]
            monkeypatch.setattr("fleetwarden.runtime.dashboard.USUAL_PORT", port)
            async with beside_worker(temporal, fleet.services) as served:
                assert re.fullmatch(rf"http://127.0.0.1:(?!{port}/)\d+/\?token=[\w-]{{32}}", served.address)
            monkeypatch.setenv("FLEETWARDEN_DASHBOARD_PORT", str(port))
            async with beside_worker(temporal, fleet.services) as served:
                assert served is None
        with pytest.raises(InputError, match="at least 16 characters"):
            async with dashboard_of(fleet, host="0.0.0.0", token="short"):
                pass


async def test_the_command_serves_a_deployed_fleet_without_the_providers_key(temporal, tmp_path):
    async with running(temporal, tmp_path, limits={"budget_per_hour": 7}) as fleet:
        await play(fleet, 1)
        config = tmp_path / "fleetwarden.toml"
        config.write_text(
            f'[fleet]\nname = "{fleet.settings.fleet.name}"\n[workload]\nimage = "example/prover:1"\n'
        )
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-m", "starter", "dashboard", "--port", "0", "--json", "--config", config),
            env={"TEMPORAL_ADDRESS": temporal.address, "HOME": str(tmp_path)},
            stdout=asyncio.subprocess.PIPE,
        )
        try:
            url = json.loads(await asyncio.wait_for(process.stdout.readuntil(b"}"), 60))["url"]
            async with client("", follow_redirects=True) as http:
                assert "of $7.00" in (await http.get(url)).text  # the worker's budget, and not its own file's
                assert "VAST_API_KEY is not set" in (await http.get(url.replace("/?", "/market?"))).text
        finally:
            process.terminate()
        assert await process.wait() == 0


async def test_the_market_follows_directives_and_rentals_and_searches_again_at_once(
    temporal, tmp_path, monkeypatch
):
    async with (
        running(temporal, tmp_path, demand=fixed(0)) as fleet,
        dashboard_of(fleet) as url,
        client(url, headers=BEARER, follow_redirects=True) as http,
    ):
        await play(fleet, 1)
        only_4090 = {"kind": "offers", "gpus": "4090", "confirmed": "yes"}
        await http.post("/steer/directive", data=only_4090)
        await shows(http, "RTX 4090", "/market")
        await http.post("/steer/cancel-directive", data={"id": "d1", "confirmed": "yes"})
        await shows(http, "RTX 5090", "/market")
        assert "searches only the cheapest" not in (await http.get("/market?show=left-out")).text

        offer = re.search(r'<tr id="o(\d+)"', (await http.get("/market")).text)[1]
        await http.post("/steer/launch", data={"id": offer, "confirmed": "yes"})
        await play(fleet, 2)
        (id,) = (await fleet.state()).instances
        await http.post("/steer/remove", data={"id": id, "how": "replace", "confirmed": "yes"})
        await play(fleet, 2)
        await shows(http, "Destroyed", "/?show=gone")
        await shows(http, "A person ordered: replace it", f"/instance/{id}")
        for path in ("/market", "/market?show=left-out"):
            assert f'id="o{offer}"' not in (await http.get(path)).text

        with monkeypatch.context() as broken:
            broken.setattr(fleet.services.offers, "search", fails("The search timed out."))
            await http.post("/steer/search")
            await shows(http, "The search timed out", "/market")
        await http.post("/steer/search")
        await shows(http, r"(?s)^(?!.*(timed out|Searching)).*Search again", "/market")


async def test_money_reaches_the_last_round_in_every_span(temporal, tmp_path):
    async with (
        running(temporal, tmp_path, demand=fixed(0, min_instances=2)) as fleet,
        dashboard_of(fleet) as url,
        client(url, headers=BEARER) as http,
    ):
        for _ in range(2):
            *_, last = await play(fleet, 2)
            until = datetime.fromtimestamp(last.at, UTC).strftime("to %d %b %H:%M UTC</p>")
            now = f"and now \\${last.figures.spend_per_hour:.2f} an hour"
            for span in ("today", "1h", "30d"):
                await shows(http, f"(?s){until}.*{now}.*Start-ups", f"/money?span={span}")


async def test_a_command_that_temporal_never_answers_is_not_called_refused(temporal, tmp_path, monkeypatch):
    async with (
        running(temporal, tmp_path) as fleet,
        dashboard_of(fleet) as url,
        client(url, headers=BEARER, follow_redirects=True) as http,
    ):
        await play(fleet, 1)
        monkeypatch.setattr("fleetwarden.web.receipts.READ_TIMEOUT", 0.1)
        monkeypatch.setattr("fleetwarden.operations.link.FleetLink.send", lambda *_: asyncio.Event().wait())
        assert "<b>Not known to have arrived</b>" in (await http.post("/steer/pause")).text
