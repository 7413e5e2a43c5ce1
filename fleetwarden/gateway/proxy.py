"""HAProxy: its start, its list of servers, and what it counts."""

import asyncio
import csv
import json
import re
import resource
from collections.abc import AsyncIterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from http import HTTPStatus
from importlib.resources import files

import jinja2

from fleetwarden.clients.processes import find_program
from fleetwarden.domain.model.text import one_line
from fleetwarden.errors import InputError
from fleetwarden.gateway.blueprint import Blueprint
from fleetwarden.gateway.children import Children
from fleetwarden.gateway.counts import Ending
from fleetwarden.gateway.folder import Route

SLOWEST_HEAD, SLOWEST_BODY = 10, 30  # seconds
GRACE = 120  # for the requests in hand, when the gateway is stopped
MOST_CONNECTIONS = 4000
HEAVIEST = 100
_CHECKS = (
    "check inter 5s fastinter 500ms downinter 1s fall 2 rise 1 "
    "observe layer4 error-limit 1 on-error mark-down"
)
_ERRORS = {
    401: "The key is missing or wrong. Send the value of FLEETWARDEN_GATEWAY_KEY as a bearer token.",
    408: f"The request came too slowly. Its body may take {SLOWEST_BODY} s.",
    502: "No instance gave an answer to this request.",
    503: "No instance is ready. The fleet has counted this request, so try again later.",
    504: "The instance was silent for longer than gateway.timeout.",
}
_LOG_LINE = re.compile(r"fleet (?:(\d+)|\S+) (-?\d+) (\S\S) \+?(\d+) (-?\d+)")


@dataclass(frozen=True, slots=True)
class Server:
    weight: int  # zero takes no new request
    answers: bool
    held: int
    retries: int  # requests that it failed, and that were then tried on another


class Proxy:
    def __init__(self, children: Children, process: asyncio.subprocess.Process) -> None:
        self.process = process
        self._admin = children.folder / "admin"

    async def read(self) -> tuple[dict[int, Server], int]:
        """By instance, and then all the requests in hand, the waiting ones too."""
        rows = list(csv.DictReader((await self._ask("show stat fleet 6 -1")).splitlines()))
        servers = {int(row["svname"]): _server(row) for row in rows if row["svname"].isdecimal()}
        return servers, sum(int(row["scur"]) for row in rows if row["svname"] == "BACKEND")

    async def follow(self, routes: Mapping[int, Route], servers: Mapping[int, Server]) -> None:
        """Makes `servers` more like `routes`. One that still has a connection is deleted at a later try."""
        fastest = max([route.rate for route in routes.values()], default=0.0)
        for id, route in routes.items():
            weight = max(round(HEAVIEST * route.rate / fastest), 1) if fastest else 1
            weight, name = weight if route.accepting else 0, f"fleet/{id}"
            if id not in servers:
                await self._ask(f"add server {name} unix@{id} weight 0 {_CHECKS}; enable server {name}")
                await self._ask(f"enable health {name}; set server {name} health down")
            if id not in servers or servers[id].weight != weight:
                await self._ask(f"set weight {name} {weight}; enable server {name}")
        for id in servers.keys() - routes.keys():
            await self._ask(f"set weight fleet/{id} 0; disable server fleet/{id}; del server fleet/{id}")

    async def endings(self) -> AsyncIterator[Ending]:
        """Each request that had the key, when it ends."""
        assert self.process.stdout
        async for line in self.process.stdout:
            if found := _LOG_LINE.fullmatch(line.decode(errors="replace").strip()):
                id, status, state, retries, first_byte = found.groups()
                # The state's first letter says who ended it: C or c is the client, and a dash nobody.
                yield Ending(
                    instance_id=int(id) if id else None,
                    status=int(status),
                    abandoned=state[0] in "Cc",
                    broken=state[0] not in "Cc-",
                    retries=int(retries),
                    first_byte=int(first_byte) / 1000,
                )

    async def _ask(self, command: str) -> str:
        reader, writer = await asyncio.open_unix_connection(self._admin)
        try:
            writer.write(f"{command}\n".encode())
            return (await reader.read()).decode(errors="replace")
        finally:
            writer.close()


def _server(row: Mapping[str, str]) -> Server:
    answers = row["check_status"].endswith("L7OK") and not row["status"].startswith(("DOWN", "MAINT"))
    return Server(int(row["uweight"]), answers, int(row["scur"]), int(row["wredis"]))


async def start_proxy(blueprint: Blueprint, children: Children) -> Proxy:
    (children.folder / "haproxy.cfg").write_text(_configuration(blueprint))
    (children.folder / "tls.pem").write_text(blueprint.pem, "utf-8")
    for status, message in _ERRORS.items():
        body = json.dumps({"error": {"message": message, "code": status}})
        head = f"HTTP/1.1 {status} {HTTPStatus(status).phrase}\r\nContent-Length: {len(body)}\r\n"
        (children.folder / f"{status}.http").write_text(f"{head}Content-Type: application/json\r\n\r\n{body}")
    env = {"SERVER_KEY": blueprint.server_key, "HEALTH_PATH": blueprint.health_path}
    process = await children.start(find_program("haproxy"), "-db", "-f", "haproxy.cfg", **env)
    proxy = Proxy(children, process)
    while process.returncode is None:
        with suppress(OSError):
            await proxy.read()
            return proxy
        await asyncio.sleep(0.02)
    alerts = re.findall(r"\[ALERT\].*? : (.*)", (await process.communicate())[0].decode(errors="replace"))
    raise InputError(
        f"HAProxy cannot serve {blueprint.url}: {one_line(' '.join(alerts), 500)} "
        "Check [gateway], and that HAProxy is 2.6 or newer."
    )


def _configuration(blueprint: Blueprint) -> str:
    settings = blueprint.settings
    open_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    text = files(__package__).joinpath("haproxy.cfg").read_text()
    template = jinja2.Environment(keep_trailing_newline=True).from_string(text)
    return template.render(
        host=settings.host,
        port=settings.port,
        tls=bool(blueprint.pem),
        key_digest=blueprint.key_digest,
        server_key=bool(blueprint.server_key),
        instance_port=blueprint.instance_port,
        buffered=2**20,
        largest=settings.max_body_mb * 2**20,
        wait=round(settings.wait * 1000),
        timeout=round(settings.timeout * 1000),
        slowest_head=SLOWEST_HEAD,
        slowest_body=SLOWEST_BODY,
        errors=_ERRORS,
        grace=GRACE,
        connections=min(open_files // 5, MOST_CONNECTIONS) if open_files > 0 else MOST_CONNECTIONS,
    )
