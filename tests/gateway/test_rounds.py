"""Real rounds on a simulated fleet, beside a gateway whose counts the test makes up."""

import time
from contextlib import asynccontextmanager

from activities.act import act
from fleetwarden.clients.file_lock import locked
from fleetwarden.domain.model.actions import Action, Permit, Result
from fleetwarden.domain.model.commands import Command
from fleetwarden.domain.model.demand import Traffic, Worker
from fleetwarden.domain.model.health import Drain
from fleetwarden.gateway.folder import Folder, Report, Slice
from tests.harness import rent, running, steps
from tests.web.serving import dashboard_of
from tests.web.test_server import BEARER, client, shows

TRAFFIC = Traffic("http://127.0.0.1:8400", 3, 1234, 5, 6, 0.25, 1.5)


@asynccontextmanager
async def behind_gateway(temporal, tmp_path):
    config = {"gateway": {"instance_port": 8000}, "demand": {"source": "gateway"}}
    async with running(temporal, tmp_path, **config) as fleet:
        folder = Folder(fleet.settings.fleet.name)
        folder.make()

        def report(held):
            now, routes = time.time(), folder.routes() or {}
            workers = {id: Worker(held, not route.accepting) for id, route in routes.items()}
            folder.write_report(Report(now, "", False, workers, {}, 0, (Slice(now, 0, 0, 0, 0.0),), TRAFFIC))

        async with locked(folder.lock):
            yield fleet, folder, report


async def test_an_instance_goes_only_after_its_last_request(temporal, tmp_path, home):
    async with behind_gateway(temporal, tmp_path) as (fleet, folder, report):
        (node,) = rent(fleet, 1)

        async def play(rounds, held):
            records = []
            for _ in range(rounds):
                report(held)
                records.append(await fleet.round())
            return records

        await play(1, held=0)
        assert folder.routes()[node.id].accepting
        report(1)
        await fleet.handle.execute_update("command", Command("remove", (node.id,)))
        assert not steps(await play(2, held=1), Action.DESTROY)
        assert not folder.routes()[node.id].accepting
        async with dashboard_of(fleet) as url, client(url, headers=BEARER) as http:
            await shows(http, r"(?s)1,234 <small>in the last hour.*6 more found no instance.*250 <small>ms")
        assert steps(await play(2, held=0), Action.DESTROY, Result.DONE)
        assert node.id not in folder.routes()


async def test_a_server_gets_sigterm_only_once_it_holds_no_request(temporal, tmp_path, home, monkeypatch):
    async with behind_gateway(temporal, tmp_path) as (fleet, folder, report):
        (node,), told = rent(fleet, 1), []
        report(0)
        await fleet.round()

        async def drain(self, listed, host_key, wanted):
            told.append(wanted)

        monkeypatch.setattr(type(fleet.services.collector), "drain", drain)
        expires_at = fleet.services.clock.now() + 600
        permit = Permit(Action.CORDON, node.label, expires_at, "", node.id, tell_host=True, tell_source=True)
        # At the first try, the gateway has yet to take up the cordon.
        for held, expected in ((0, []), (1, []), (0, [Drain.ASKED])):
            report(held)
            assert (await act(fleet.services, Action.CORDON, permit)).result is Result.DONE
            assert told == expected and not folder.routes()[node.id].accepting
