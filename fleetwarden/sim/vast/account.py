"""One vast.ai account in the simulated world: what each call does there, and what it answers."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Protocol

from fleetwarden.domain.model.units import DAY
from fleetwarden.providers.launch import LEASE
from fleetwarden.sim.vast import queries
from fleetwarden.sim.vast.queries import Refused
from fleetwarden.sim.vast.rows import (
    OFFERED_DISK_GB,
    PRICED_DISK_GB,
    Json,
    LaunchOrder,
    instance_row,
    is_up,
    offer_row,
    status_of,
)
from fleetwarden.sim.world.engine import World
from fleetwarden.sim.world.node import Node, Power
from fleetwarden.sim.world.watcher import NodeWatcher

MOST_BID = 128.0
MOST_CHANGED_BID = 32.0


class Hosts(Protocol):
    async def port_for(self, node_id: int) -> int: ...

    def attach_key(self, node_id: int, public_key: str) -> bool: ...

    def container_log(self, node: Node) -> str: ...


class SimulatedAccount:
    def __init__(self, world: World, hosts: Hosts | None) -> None:
        self.search_quota = 20_000
        self.rows_searched: Counter[int] = Counter()  # by day
        self.row_edits: dict[int, Json] = {}  # fields that replace an instance's or an offer's own
        self.launches: dict[int, LaunchOrder] = {}
        self.traits: Json = {}  # fields that every machine has in place of its own; searches see them
        self.missing_images: set[str] = set()  # that no host can pull
        self.last_listed: list[Json] = []
        self.provider_port = 0  # where its server listens, for instances that call the provider
        self._world = world
        self._hosts = hosts

    @property
    def credit(self) -> float:
        return self._world.credit - self._world.books.cost

    @property
    def _nodes(self) -> dict[int, Node]:
        return self._world.nodes_at("vast")

    def stop_all_if_broke(self) -> None:
        """These stops are the provider's, so the books do not hold them against the fleet."""
        if self.credit <= 0:
            for node in self._nodes.values():
                if node.power is Power.ON:
                    node.power_since = self._world.now
                node.power, node.held = Power.STOPPED, 0

    def balance(self) -> Json:
        return {"id": 1, "can_pay": True, "credit": max(self.credit, 0), "balance": min(self.credit, 0)}

    def search(self, query: Json) -> Json:
        now = self._world.now
        day = int(now // DAY)
        if self.rows_searched[day] >= self.search_quota:
            reset = {"X-RateLimit-Reset": f"{(day + 1) * DAY:.0f}"}
            raise Refused(429, "search_quota_exceeded", "The daily search quota is used up.", reset)
        disk = float(query.get("allocated_storage", 8))
        offers = list(self._world.market.offers.values())
        if query.get("type") == "bid":
            offers = [replace(each, host=each.host.with_bid(each.min_bid)) for each in offers if each.min_bid]
        rows = [offer_row(offer, disk, now) | self.traits for offer in offers]
        found = queries.search(rows, query)
        self.rows_searched[day] += len(found)
        return {"offers": [row | self.row_edits.get(row["id"], {}) for row in found]}

    def create(self, offer_id: int, body: Json) -> Node:
        """A low bid leaves a stopped instance. Nothing shows that `cancel_unavail` would prevent that."""
        launch = queries.launch_from(body, self.traits.get("disk_space", OFFERED_DISK_GB))
        bid = queries.bid_from(body, MOST_BID)
        self._require_credit()
        if offer_id not in self._world.market.offers:
            message = f"error 404/3603: no_such_ask  Instance type by id {offer_id} is not available."
            raise Refused(400, "invalid_args", message)
        node = self._world.rent(offer_id, body.get("label") or "", bid=bid)
        self.launches[node.id] = launch
        if self._hosts and (lease := launch.env.get(LEASE, "")).count(" ") == 3:
            node.watcher = NodeWatcher(lease)
        node.disk_extra = node.machine.host.disk_per_hour * (launch.disk / PRICED_DISK_GB - 1)
        if launch.image in self.missing_images:
            node.dies_at = node.rented_at
            message = f"Error response from daemon: manifest for {launch.image} not found: manifest unknown"
            self.row_edits[node.id] = {"actual_status": "loading", "status_msg": message}
        return node

    async def rows(self) -> list[Json]:
        return [await self._row(node) for node in list(self._nodes.values())]

    async def list_page(self, query: Mapping[str, str]) -> Json:
        # Later pages reuse the rows of the first, or a listing would cost the square of the fleet's size.
        if "after_token" not in query:
            self.last_listed = await self.rows()
        return queries.page(self.last_listed, query)

    async def show(self, node_id: int) -> Json:
        node = self._nodes.get(node_id)
        return {"instances": await self._row(node) if node else None}

    def change(self, node_id: int, body: Json) -> Json:
        node, state = self._node(node_id), body.get("state")
        if state not in ("running", "stopped") and (state is not None or "label" not in body):
            raise Refused(400, "invalid_args", "Give a label, or the state running or stopped.")
        if len(body.get("label") or "") > 1024:
            raise Refused(400, "label_too_long", "The label is over 1024 characters.")
        node.label = body.get("label", node.label) or ""
        if state == "stopped":
            self._world.stop(node)
        elif state == "running":
            self._require_credit()
            if not self._world.start_again(node):
                message = "Required resources are currently unavailable, state change queued."
                raise Refused(200, "resources_unavailable", message)
        return {"success": True}

    def change_bid(self, node_id: int, body: Json) -> Json:
        """Without a price, it bids what wins."""
        node = self._node(node_id)
        if node.auction is None:
            raise Refused(400, "invalid_args", "An instance on demand takes no bid.")
        self._world.change_bid(node, queries.bid_from(body, MOST_CHANGED_BID) or node.auction.least_bid)
        return {"success": True}

    def reboot(self, node_id: int) -> Json:
        self._world.reboot(self._node(node_id))
        return {"success": True}

    def destroy(self, node_id: int) -> Json:
        self._world.destroy(self._node(node_id))
        self.launches.pop(node_id, None)
        return {"success": True}

    async def log(self, node_id: int, body: Json) -> str:
        node = self._node(node_id, "invalid_id")
        _, status = status_of(node, self.launches.get(node_id, LaunchOrder()), self._world.now)
        return queries.log_tail(self._hosts.container_log(node) if self._hosts else status or "", body)

    def attach_key(self, node_id: int, body: Json) -> Json:
        self._node(node_id)
        key = body["ssh_key"].strip()
        if not key.startswith(("ssh-", "ecdsa-", "sk-")):
            raise Refused(400, "invalid_args", "That is not a public SSH key.")
        if not self._attach(node_id, key):
            return {"success": False, "msg": "SSH key already associated with instance."}
        return {"success": True, "msg": "SSH key added to instance."}

    def _attach(self, node_id: int, key: str) -> bool:
        """False if the instance has that key already."""
        return self._hosts is None or self._hosts.attach_key(node_id, key)

    async def _row(self, node: Node) -> Json:
        now = self._world.now
        reachable = is_up(node, now) and node.id in self._world.nodes
        port = await self._hosts.port_for(node.id) if self._hosts and reachable else None
        row = instance_row(node, self.launches.get(node.id, LaunchOrder()), now, port)
        return row | self.row_edits.get(node.id, {})

    def _node(self, node_id: int, code: str = "no_such_instance") -> Node:
        if node_id not in self._nodes:
            raise Refused(404, code, f"Instance {node_id} not found.")
        return self._nodes[node_id]

    def _require_credit(self) -> None:
        if self.credit <= 0:
            raise Refused(400, "insufficient_credit", "Your account lacks credit; see the billing page.")
