"""Proxies, for every client that the product makes."""

from contextlib import aclosing

import httpx
import pytest
from aiohttp import web
from pydantic import SecretStr

from activities.services import Services
from fleetwarden.clients.http import http_client
from fleetwarden.clock import SystemClock
from fleetwarden.config.environment import Secrets
from fleetwarden.config.settings import Settings
from fleetwarden.domain.model.state import Alert
from fleetwarden.errors import InputError
from fleetwarden.sim.servers import new_ssh_key
from tests.telemetry.receivers import web_server


@pytest.fixture(autouse=True)
def _no_proxies(monkeypatch):
    for name in ("no_proxy", "http_proxy", "https_proxy", "all_proxy"):
        monkeypatch.setenv(name, "")
        monkeypatch.delenv(name.upper(), raising=False)


def noting(paths):
    async def handle(request):
        paths.append(request.path)
        return web.json_response({"target_per_hour": 5, "data": [], "credit": 1})

    return web_server(handle)


@pytest.mark.parametrize(("variable", "scheme"), [("http_proxy", "http"), ("all_proxy", "socks5")])
async def test_nothing_on_loopback_is_asked_through_a_proxy(tmp_path, monkeypatch, variable, scheme):
    direct, proxied = [], []
    async with noting(direct) as address, noting(proxied) as proxy:
        monkeypatch.setenv(variable, f"{scheme}://{proxy}")
        url = f"http://{address}"
        settings = Settings(
            workload={"image": "any"},
            ssh={"key_file": new_ssh_key(tmp_path)[0]},
            vast={"url": url},
            demand={"source": "http", "url": f"{url}/demand"},
            llm={"base_url": f"{url}/v1", "model": "any"},
            alerts={"heartbeat_url": f"{url}/beat"},
        )
        secrets = Secrets.model_construct(
            vast_api_key=SecretStr("key"), fleetwarden_alert_urls=SecretStr(f"json://{address}/alert")
        )
        async with aclosing(Services(settings, secrets, SystemClock())) as services:
            await services.demand.read(())
            await services.accounts[0].client.credit()
            await services.model.ping()
            await services.notifier.heartbeat()
            await services.notifier.send([Alert("any", "text")], 0.0)
    assert (len(set(direct)), proxied) == (5, [])


@pytest.mark.parametrize(
    ("variable", "value"),
    [("all_proxy", "gopher://me:secret@127.0.0.1:1"), ("SSL_CERT_FILE", "/no/such.pem")],
)
def test_a_variable_that_cannot_be_used_is_named(monkeypatch, variable, value):
    monkeypatch.setenv(variable, value)
    with pytest.raises(InputError, match=variable) as refusal:
        http_client(httpx.AsyncClient)
    assert "secret" not in str(refusal.value)
