"""A connection to Temporal: the server that the environment names, or else the embedded one."""

import asyncio
import os
import re
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any
from urllib.parse import quote

from temporalio.api.enums.v1 import IndexedValueType, TaskQueueType
from temporalio.api.operatorservice.v1 import AddSearchAttributesRequest, ListSearchAttributesRequest
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest, DescribeTaskQueueRequest
from temporalio.client import Client, WorkflowExecutionDescription
from temporalio.envconfig import ClientConfig
from temporalio.service import RPCError, RPCStatusCode

from fleetwarden.clients.redaction import without_secrets
from fleetwarden.clients.temporal.cli import SEARCH_ATTRIBUTES
from fleetwarden.clients.temporal.payloads import data_converter
from fleetwarden.clients.temporal.runtime import runtime
from fleetwarden.clients.temporal.server import embedded_server
from fleetwarden.clients.temporal.storage import DATABASE
from fleetwarden.config import environment
from fleetwarden.domain.model.text import one_line
from fleetwarden.errors import AccessDenied, FleetwardenError, InputError, Unavailable

CONNECT_TIMEOUT = 5.0
REGISTER_TIMEOUT = 3.0
LONG_POLL = timedelta(seconds=70)  # an idle worker asks again every minute

_ATTRIBUTE_TYPES = {
    name: IndexedValueType.Value(f"INDEXED_VALUE_TYPE_{kind.upper()}")
    for name, kind in SEARCH_ATTRIBUTES.items()
}
_REFUSAL = re.compile(r"Unauthenticated|PermissionDenied|valid authentication|not have permission")


@dataclass(frozen=True, slots=True)
class Connection:
    client: Client
    address: str
    ui_url: str | None
    embedded: bool
    searchable: bool  # our search attributes exist. A workflow that sets a missing one gets stuck

    def ui_page(self, workflow_id: str, run_id: str = "") -> str:
        """Empty where the address of Temporal's UI is not known."""
        run = (run_id, "history") if run_id else ()
        path = ("namespaces", self.client.namespace, "workflows", workflow_id, *run)
        return "/".join([self.ui_url, *(quote(part, safe="") for part in path)]) if self.ui_url else ""


@asynccontextmanager
async def connect(
    *, announce: Callable[[str], None], home: Path | None = None, fast: bool = False
) -> AsyncIterator[Connection]:
    """An explicit `home` always means an embedded server there. `fast` tunes it for simulations."""
    ui_url = None if home else os.environ.get("FLEETWARDEN_UI_URL", "").strip().rstrip("/") or None
    if home is None and (remote := _remote_options()):
        client = await _open(remote)
        searchable = await _register_search_attributes(client)
        yield Connection(client, remote["target_host"], ui_url, embedded=False, searchable=searchable)
        return
    async with embedded_server(home or environment.home(), announce, fast=fast) as server:
        client = await _open_embedded({"target_host": server.address})
        yield Connection(client, server.address, ui_url or server.ui_url, embedded=True, searchable=True)


def could_hold_a_fleet() -> bool:
    """False if the embedded server is meant and has never run, so that a mere look need not install it."""
    return not is_embedded() or (environment.home() / DATABASE).exists()


def is_embedded() -> bool:
    return _remote_options() is None


async def worker_is_polling(client: Client, task_queue: str) -> bool:
    """Whether a worker has asked for work lately. One that has ended counts for up to 70 s more."""
    reply = await client.workflow_service.describe_task_queue(
        DescribeTaskQueueRequest(
            namespace=client.namespace,
            task_queue=TaskQueue(name=task_queue),
            task_queue_type=TaskQueueType.TASK_QUEUE_TYPE_WORKFLOW,
        ),
        retry=True,
        timeout=timedelta(seconds=CONNECT_TIMEOUT),
    )
    since = datetime.now(UTC) - LONG_POLL
    return any(poller.last_access_time.ToDatetime(UTC) > since for poller in reply.pollers)


def has_step_under_way(seen: WorkflowExecutionDescription) -> bool:
    raw = seen.raw_description
    return bool(raw.pending_activities or raw.pending_children) or raw.HasField("pending_workflow_task")


def _remote_options() -> dict[str, Any] | None:
    named = {k: v.strip() for k, v in os.environ.items() if k.startswith("TEMPORAL_") and v.strip()}
    # A profile that was saved for other work must not move a fleet to another server unasked.
    use_file = "TEMPORAL_PROFILE" in named or "TEMPORAL_CONFIG_FILE" in named
    try:
        options = ClientConfig.load_client_connect_config(disable_file=not use_file, override_env_vars=named)
    except (RuntimeError, ValueError, OSError) as error:
        cause = one_line(str(error).partition("\n")[0])  # later lines quote the file, which may hold a key
        raise InputError(
            f"Temporal's settings cannot be read: {cause}. Check the TEMPORAL_ variables."
        ) from None
    if options.get("target_host"):
        return dict(options)
    if use_file or options.get("api_key") or options.get("namespace", "default") != "default":
        raise InputError(
            "A Temporal profile, key or namespace is set, but no address. "
            "Set TEMPORAL_ADDRESS, or unset the other TEMPORAL_ variables to use the embedded server."
        )
    return None


async def _open(options: dict[str, Any]) -> Client:
    try:
        async with asyncio.timeout(CONNECT_TIMEOUT):
            client = await Client.connect(**options, data_converter=data_converter, runtime=runtime())
            await client.workflow_service.describe_namespace(
                DescribeNamespaceRequest(namespace=client.namespace)
            )
    except (RuntimeError, ValueError, RPCError, TimeoutError) as error:
        raise _explain(error, options) from None
    return client


async def _open_embedded(options: dict[str, Any]) -> Client:
    """The server may die just after it has answered, and is then back within moments."""
    for _ in range(10):
        with suppress(Unavailable):
            return await _open(options)
        await asyncio.sleep(0.5)
    return await _open(options)


def _explain(error: Exception, options: dict[str, Any]) -> FleetwardenError:
    server = f"Temporal at {one_line(options['target_host'])}"
    status = error.status if isinstance(error, RPCError) else None
    if status == RPCStatusCode.NOT_FOUND:
        namespace = one_line(options.get("namespace", "default"))
        return InputError(f'{server} has no namespace "{namespace}". Create it, or set TEMPORAL_NAMESPACE.')
    if status in (RPCStatusCode.UNAUTHENTICATED, RPCStatusCode.PERMISSION_DENIED) or _REFUSAL.search(
        str(error)
    ):
        return AccessDenied(
            f"{server} refused our credentials. "
            "Check TEMPORAL_API_KEY or the client certificate, and TEMPORAL_NAMESPACE."
        )
    cause = (
        without_secrets(str(error), [options.get("api_key") or ""]) or f"no answer in {CONNECT_TIMEOUT:g} s"
    )
    # The SDK nests the cause deep in a Rust structure.
    cause = (re.findall(r'message: "([^"]+)"', cause) or [cause])[-1]
    return Unavailable(
        f"Cannot reach {server}: {one_line(cause)}. Check that it is running and that TEMPORAL_ADDRESS "
        "(host:port) and TEMPORAL_TLS are right, or unset them to use the embedded server."
    )


async def _register_search_attributes(client: Client) -> bool:
    """Whether our attributes can be used. Temporal Cloud, for one, lets no ordinary client add them."""
    with suppress(RPCError, TimeoutError):
        async with asyncio.timeout(REGISTER_TIMEOUT):
            known = await _attribute_types(client)
            if any(known.get(name, kind) != kind for name, kind in _ATTRIBUTE_TYPES.items()):
                return False
            if not await _can_search(client):
                if missing := {name: kind for name, kind in _ATTRIBUTE_TYPES.items() if name not in known}:
                    await client.operator_service.add_search_attributes(
                        AddSearchAttributesRequest(namespace=client.namespace, search_attributes=missing)
                    )
                while not await _can_search(client):
                    await asyncio.sleep(0.2)
            return True
    return False


async def _attribute_types(client: Client) -> Mapping[str, int]:
    """Empty without an operator's rights."""
    with suppress(RPCError):
        request = ListSearchAttributesRequest(namespace=client.namespace)
        return dict((await client.operator_service.list_search_attributes(request)).custom_attributes)
    return {}


async def _can_search(client: Client) -> bool:
    """A query needs no operator's rights, and fails while an attribute is missing."""
    terms = (f"{name} = {0 if kind == 'Int' else repr('none')}" for name, kind in SEARCH_ATTRIBUTES.items())
    try:
        await client.count_workflows(" AND ".join(terms))
    except RPCError as error:
        if error.status != RPCStatusCode.INVALID_ARGUMENT:
            raise
        return False
    return True
