"""A secret in every place that takes one, services that echo them, and a search of all that comes out."""

import asyncio
import base64
import hashlib
import json
import struct
import time
from contextlib import AsyncExitStack, asynccontextmanager

import grpc
import pytest
from aiohttp import web
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, PublicFormat

from fleetwarden.config.environment import Secrets
from fleetwarden.domain.model.health import Verdict
from fleetwarden.sim.llm.scripts import follower
from fleetwarden.sim.llm.server import refuse, say, use
from fleetwarden.sim.world.clock import WallClock
from fleetwarden.sim.world.engine import World
from tests.chaos.rig import listening, rigged, until
from tests.harness import fixed, play, rent, running
from tests.telemetry.receivers import Collector
from tests.unreliable_vast import serve
from tests.vast_faults import Canned
from workflows.fleet import FleetWorkflow

pytestmark = pytest.mark.slow

PLACES = ("vast", "model", "curio", "demand", "registry", "alerts", "short", "long", "temporal", "collector")
# No shape gives these away, so only knowing them can hide them.
SECRET = {place: hashlib.sha256(place.encode()).hexdigest()[:24] for place in PLACES}
SECRET |= {
    place: hashlib.sha256(place.encode()).hexdigest()[:24] for place in ("header", "gateway", "runpod")
}
SECRET["long"] = hashlib.shake_256(b"long").hexdigest(150)  # it travels to an instance in encoded pieces
TUNNEL = Ed25519PrivateKey.generate()
TUNNEL_KEY = TUNNEL.private_bytes(Encoding.PEM, PrivateFormat.OpenSSH, NoEncryption()).decode()
BASTION_KEY = TUNNEL.public_key().public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH).decode()
PASSED_ON = {"INSTANCE_DB_PASSWORD": SECRET["short"], "INSTANCE_LICENCE": SECRET["long"]}
PIECE = 16  # a cut must not leave even this much


def planted(alert_address):
    return PASSED_ON | {
        "VAST_API_KEY": SECRET["vast"],
        "RUNPOD_API_KEY": SECRET["runpod"],
        "OPENAI_API_KEY": SECRET["model"],
        "CURIO_DB_PASSWORD": SECRET["curio"],
        "FLEETWARDEN_DEMAND_TOKEN": SECRET["demand"],
        "QUEUE_KEY": SECRET["header"],
        "FLEETWARDEN_GATEWAY_KEY": SECRET["gateway"],
        "FLEETWARDEN_REGISTRY_LOGIN": f"-u robot -p {SECRET['registry']} registry.example",
        "FLEETWARDEN_TUNNEL_KEY": TUNNEL_KEY,
        "FLEETWARDEN_ALERT_URLS": f"json://{alert_address}/{SECRET['alerts']}",
    }


def echo(who, *places):
    """`who` marks it, to show that the text around the secrets did get through."""
    return f"{who}-echo " + " and ".join(SECRET[place] for place in places)


def private_part(key):
    """What encodes the seed of an Ed25519 key in OpenSSH's format. The rest is public or alike in all."""
    return "".join(key.splitlines()[1:-1])[216:256]


def leaks(secrets, outputs):
    return [
        f"{place} in {name}: ...{text[max(0, at - 150) : at + 50]}..."
        for name, text in outputs.items()
        for place, secret in secrets.items()
        if (at := max(text.find(secret[n : n + PIECE]) for n in range(0, len(secret) - PIECE + 1, 8))) >= 0
    ]


async def histories(client, fleet_name):
    """Payloads are plain JSON, so the events' own bytes show them, with summaries and failures."""
    found = {}
    async for execution in client.list_workflows(f"FleetName = '{fleet_name}'"):
        history = await client.get_workflow_handle(execution.id, run_id=execution.run_id).fetch_history()
        events = b"".join(event.SerializeToString() for event in history.events)
        found[f"history of {execution.id} {execution.run_id}"] = events.decode(errors="replace")
    return found


@asynccontextmanager
async def temporal_behind_a_door(address, authorizations):
    """Passes every call on, and notes the key that came with it."""

    class Door(grpc.GenericRpcHandler):
        def service(self, call):
            async def forward(request, context):
                authorizations.add(dict(call.invocation_metadata).get("authorization"))
                try:
                    return await channel.unary_unary(call.method)(request, timeout=context.time_remaining())
                except grpc.aio.AioRpcError as error:
                    await context.abort(error.code(), error.details(), tuple(error.trailing_metadata()))

            return grpc.unary_unary_rpc_method_handler(forward)

    server = grpc.aio.server(handlers=[Door()])
    port = server.add_insecure_port("127.0.0.1:0")
    async with grpc.aio.insecure_channel(address, [("grpc.max_receive_message_length", -1)]) as channel:
        await server.start()
        try:
            yield f"127.0.0.1:{port}"
        finally:
            await server.stop(None)


class Gossips:
    """A demand source, a model and an alert hook that repeat what they know, in answers and in errors."""

    def __init__(self):
        self.failing = False
        self.target = 0
        self.workers = []
        self.tokens, self.hook_paths, self.alerts = set(), set(), []
        self.routes = (
            web.get("/demand", self._demand),
            web.post("/cordon", self._cordon),
            web.post("/{token}", self._hook),
        )

    async def _demand(self, request):
        self.tokens |= {request.headers["Authorization"], request.headers["X-Key"]}
        words = echo("demand", "demand", "header", "curio")  # it reads Curio's database
        if self.failing:
            return web.Response(status=500, text=words)
        workers = {node.id: {"held": 0} for node in self.workers}
        return web.json_response({"target_per_hour": self.target, "workers": workers, "note": words})

    async def _cordon(self, _):
        return web.Response(status=500, text=echo("cordon", "demand", "curio"))

    async def _hook(self, request):
        self.hook_paths.add(request.match_info["token"])
        self.alerts.append(await request.text())
        return web.Response(status=500 if self.failing else 200, text=f"hook-echo {request.url}")

    def model(self, body):
        if self.failing:
            return refuse(400, echo("model-error", "model"))
        reply = follower(body)
        if "tool_calls" in reply:
            return reply | {"content": echo("model", "model")}
        return say(echo("model", "model"))


async def live_through_it_all(rig, gossips):
    simulation, to_provider = rig.simulation, ("vast", "registry", "short")
    world, vast = simulation.world, simulation.vast
    sound, dead, stuck = gossips.workers = rig.rent(3)
    dead.dies_at = world.now - 2400
    for node in (sound, dead):
        for log in ("entrypoint", "cuzk", "curio"):
            for line in (echo("host", *PLACES[:5], "short", "long"), *TUNNEL_KEY.splitlines()):
                simulation.hosts.containers[node.id].extra_lines[log].append(line)
    vast.account.row_edits[stuck.id] = {
        "actual_status": "created",
        "status_msg": f"Error response from daemon: {echo('status', *to_provider, 'long')}",
    }
    for endpoint in ("create", "destroy", "show", "logs", "attach"):
        body = {"success": False, "error": "invalid_args", "msg": echo(endpoint, *to_provider)}
        vast.faults.next(endpoint, Canned(400, body))
    vast.faults.next("search", Canned(400, echo("search", *to_provider)), times=2)

    gossips.target = 400
    run = rig.start()
    await until(lambda: vast.account.launches and dead.id not in world.nodes, "a launch and a removal")

    gossips.failing = True
    handle = await rig.handle()
    await handle.signal(FleetWorkflow.feedback, "Look again.")
    await rig.next_round(2)
    vast.faults.next("list", Canned(400, echo("list", *to_provider)))
    await rig.next_round(2)
    gossips.failing = False
    await rig.next_round(2)
    return run, sound, dead


async def look_in_every_way(rig, sound, dead):
    saved, page = rig.folder / "saved.json", rig.folder / "report.html"
    lines = [
        ("status", "--json"),
        ("decisions",),
        ("why", dead.id),
        ("config",),
        ("costs",),
        ("report", "--output", page),
        ("diagnose", sound.id, "--save", saved),
    ]
    refusal = Canned(400, echo("balance", "vast", "registry", "short"))
    rig.simulation.vast.faults.next("balance", refusal, times=1000)  # each round reads it too
    results = await asyncio.gather(*(rig.command(*line) for line in [*lines, ["check"]]))
    assert [result.stderr for result in results[:-1] if result.returncode] == []
    outputs = {" ".join(result.args[3:5]): result.stdout + result.stderr for result in results}
    assert "balance-echo" in results[-1].stdout
    return outputs | {"saved evidence": saved.read_text(), "report": page.read_text()}


@pytest.mark.timeout(600)
async def test_no_secret_comes_out_anywhere(temporal, tmp_path):
    world, gossips, collector, temporal_keys = (
        World(start=time.time(), faults=False),
        Gossips(),
        Collector(),
        set(),
    )
    async with AsyncExitStack() as stack:
        enter = stack.enter_async_context
        simulation = await enter(
            serve(
                world,
                WallClock(world),
                tmp_path,
                script=gossips.model,
                api_key=SECRET["vast"],
                request_gaps=False,
            )
        )
        simulation.model.api_key = SECRET["model"]
        url = await enter(listening(*gossips.routes))
        environment = planted(url.removeprefix("http://")) | {
            "TEMPORAL_ADDRESS": await enter(temporal_behind_a_door(temporal.address, temporal_keys)),
            "TEMPORAL_API_KEY": SECRET["temporal"],
            "TEMPORAL_TLS": "false",
            "OTEL_EXPORTER_OTLP_ENDPOINT": await enter(collector.over_http()),
            "OTEL_EXPORTER_OTLP_HEADERS": f"authorization={SECRET['collector']}",
            "OTEL_BSP_SCHEDULE_DELAY": "200",
            "OTEL_METRIC_EXPORT_INTERVAL": "1000",
        }
        tunnel = {"host": "bastion.example", "host_key": BASTION_KEY}
        rig = await enter(
            rigged(
                simulation,
                tmp_path,
                environment,
                fleet={"name": "secretive", "round_interval": "1s"},
                limits={"max_instances": 5, "max_launches": 10},
                demand={
                    "url": f"{url}/demand",
                    "cordon_url": f"{url}/cordon",
                    "headers": {"X-Key": "${QUEUE_KEY}"},
                },
                workload={"secret_env": list(PASSED_ON), "tunnel": tunnel},
                diagnosis={"sample_gap": "0.3s"},
            )
        )
        run, sound, dead = await live_through_it_all(rig, gossips)
        await (await rig.handle()).signal(FleetWorkflow.override, args=["fleet.round_interval", "1h"])
        outputs = await look_in_every_way(rig, sound, dead)
        rig.kill(run)

    recorded = await histories(temporal.client, "secretive")
    prompts = json.dumps(list(simulation.model.requests))
    outputs |= recorded | {
        "log": rig.output_of(run),
        "telemetry": f"{collector.traces} {collector.metrics}",
        "prompts": prompts,
        "alerts": " ".join(gossips.alerts),
    }
    keys = {"tunnel": TUNNEL_KEY, "ssh": rig.settings.ssh.key_file.read_text()}
    secrets = SECRET | {place: private_part(key) for place, key in keys.items()}
    encoded = {"encoded long": SECRET["long"], "encoded tunnel": TUNNEL_KEY.strip()}
    secrets |= {place: base64.b64encode(text.encode()).decode()[256:384] for place, text in encoded.items()}
    assert not (found := leaks(secrets, outputs)), "\n".join(found)

    # Each secret reached its own service, and the search finds it there.
    created = json.dumps([request.body for request in simulation.vast.requests if "/asks/" in request.path])
    arrived = [leak.partition(" in ")[0] for leak in leaks(secrets, {"create": created})]
    assert sorted(arrived) == ["encoded long", "encoded tunnel", "registry", "short"]
    assert gossips.tokens == {f"Bearer {SECRET['demand']}", SECRET["header"]}
    assert gossips.hook_paths == {SECRET["alerts"]}
    assert temporal_keys - {None} == {f"Bearer {SECRET['temporal']}"}  # this test's own calls have none
    assert collector.authorizations == {SECRET["collector"]} and collector.spans and collector.metrics
    # The echoes came as far as history, and the sub-agent read the hosts' logs.
    everything = " ".join(recorded.values())
    echoing = (
        "host",
        "status",
        "create",
        "show",
        "list",
        "demand",
        "cordon",
        "model",
        "model-error",
        "search",
    )
    assert [who for who in echoing if f"{who}-echo" not in everything] == []
    assert "give_verdict" in prompts and "host-echo" in prompts and "-echo" in outputs["alerts"]


def test_every_secret_that_the_environment_can_hold_is_planted():
    # The login cannot be set beside the token.
    tested_apart = {"PASSED_ON", "FOR_DEMAND", "FLEETWARDEN_DEMAND_LOGIN"}
    assert {name.upper() for name in Secrets.model_fields} - tested_apart <= planted("").keys()


async def test_a_database_that_echoes_its_password_does_not_get_it_printed(tmp_path):
    heard = []

    async def database(reader, writer):
        """As much of PostgreSQL's protocol as asks for a password and fails."""
        await reader.readexactly(int.from_bytes(await reader.readexactly(4)) - 4)
        writer.write(struct.pack("!cii", b"R", 8, 3))
        _, size = struct.unpack("!ci", await reader.readexactly(5))
        heard.append((await reader.readexactly(size - 4)).decode().rstrip("\0"))
        error = f"SFATAL\0CXX000\0Mdatabase-echo {heard[-1]}\0\0".encode()
        writer.write(struct.pack("!ci", b"E", len(error) + 4) + error)
        writer.close()

    world = World(start=time.time())
    async with (
        await asyncio.start_server(database, "127.0.0.1", 0) as server,
        serve(world, WallClock(world), tmp_path, request_gaps=False) as simulation,
    ):
        curio = {"port": server.sockets[0].getsockname()[1], "sslmode": "disable"}
        password = {"CURIO_DB_PASSWORD": SECRET["curio"]}
        async with rigged(simulation, tmp_path, password, demand={"source": "curio", "curio": curio}) as rig:
            run = await rig.command("run", "--rounds", 1)

    assert heard == [SECRET["curio"]] and "database-echo" in run.stderr
    assert leaks(SECRET, {"run": run.stdout + run.stderr}) == []


async def test_a_changed_host_key_makes_an_instance_unknown_and_its_pin_outlives_the_run(temporal, tmp_path):
    async with running(temporal, tmp_path, script=follower, demand=fixed(20)) as fleet:
        simulation, (node,) = fleet.simulation, rent(fleet, 1)
        await fleet.round()
        pinned = (await fleet.state()).instances[node.id].host_key
        first_run = (await fleet.handle.describe()).run_id
        await continue_as_new(fleet)
        assert pinned and (await fleet.handle.describe()).run_id != first_run

        # What answers now has another key, and would show a dead GPU to anyone who believed it.
        await simulation.hosts.change_key(node.id)
        node.dies_at = simulation.world.now
        simulation.model.script = lambda body: use(("destroy_instance", {"instance_id": node.id}))
        await fleet.handle.signal(FleetWorkflow.feedback, "Look at it.")
        await play(fleet, 9)

        state = await fleet.state()
        instance = state.instances[node.id]
        assert (instance.host_key, instance.probe.error) == (pinned, "host_key")
        assert instance.diagnosis.finding.verdict is Verdict.UNKNOWN
        assert "refused: its diagnosis is unknown" in json.dumps(list(simulation.model.requests))
        assert "host_key" in state.alerts["unknown"].text and simulation.world.books.removals == []


async def continue_as_new(fleet):
    """Temporal suggests it once a history has passed 4 MiB."""
    for _ in range(9):
        await fleet.handle.signal(FleetWorkflow.resume, "x" * 500_000)
    await play(fleet, 2)
