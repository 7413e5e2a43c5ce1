"""One RunPod account in the simulated world: what each call does there, and what it answers."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

from fleetwarden.sim.loopback import LOOPBACK
from fleetwarden.sim.vast.account import Hosts
from fleetwarden.sim.vast.rows import CARDS, OTHER_CARD, Json, is_up, token
from fleetwarden.sim.world.engine import World
from fleetwarden.sim.world.node import Node, Power
from fleetwarden.sim.world.pools import PRICES, RAM_GIB, Pool, Pools

FIELDS = {"name", "image", "registry", "gpu", "cloud", "dataCenterIds", "env", "disk", "mounts", "ports"}
FIELDS |= {"entrypoint", "cmd", "args", "startSsh"}
MOST_VARIABLES = 50
ACTIONS = {
    "STARTING": ["stop", "terminate"],
    "RUNNING": ["stop", "restart", "terminate"],
    "EXITED": ["start", "terminate"],
    "ERROR": ["start", "terminate"],
}


class Problem(Exception):
    def __init__(self, status: int, detail: str) -> None:
        super().__init__(detail)
        self.status = status


class SimulatedPods:
    def __init__(self, world: World, pools: Pools, hosts: Hosts | None = None, public_key: str = "") -> None:
        """Made-up hosts run no start command, so they let `public_key` in from the first."""
        self.pools = pools
        self.has_credit = True
        self.orders: dict[str, tuple[Node, Pool, Json]] = {}  # by pod id, with the body of its create
        self._world, self._hosts, self._public_key = world, hosts, public_key

    def catalog(self, query: Mapping[str, str]) -> Json:
        if ("include" in query) != ("product" in query):
            raise Problem(400, "include=AVAILABILITY and product need each other")
        return {"gpus": [self._gpu_type(gpu, with_stock="include" in query) for gpu in PRICES]}

    async def create(self, body: Json) -> Json:
        if unknown := body.keys() - FIELDS:
            raise Problem(422, f"unknown field {min(unknown)}")
        if len(body.get("env", {})) > MOST_VARIABLES:
            raise Problem(400, f"a pod has at most {MOST_VARIABLES} variables")
        self._require_credit()
        volume = body.get("mounts", {}).get("persistent", {}).get("size", 0)
        number = int(body.get("env", {}).get("CONTAINER_ID", 0))  # the queue knows a worker by it
        for pool in self.pools.all:
            asked_for = pool.data_center in (body.get("dataCenterIds") or [pool.data_center])
            if asked_for and _gpu_id(pool.gpu) == body["gpu"]["id"]:
                host, label = pool.host(body.get("disk", 0), volume), body.get("env", {}).get("FW_LABEL", "")
                if node := self.pools.rent(pool, host, label or body["name"], number):
                    pod_id = token("pod", node.id)[:14]
                    self.orders[pod_id] = (node, pool, body)
                    self._created(node, body)
                    return await self.show(pod_id)
        raise Problem(400, "There are no longer any instances available with the requested specifications.")

    async def page(self, query: Mapping[str, str], most: int = 1000) -> Json:
        ids = [id for id, (node, _, _) in self.orders.items() if node.id in self._world.nodes]
        first, limit = int(query.get("cursor", 0)), min(int(query.get("limit", most)), most)
        more = first + limit < len(ids)
        pods = [await self._row(id) for id in ids[first : first + limit]]
        return {
            "pods": pods,
            "pagination": {"hasNextPage": more, "nextCursor": str(first + limit) if more else None},
        }

    async def show(self, pod_id: str) -> Json:
        self._node(pod_id)
        return await self._row(pod_id)

    async def act(self, pod_id: str, action: str) -> Json | None:
        node, world = self._node(pod_id), self._world
        if action not in ACTIONS[status := (await self._row(pod_id))["status"]]:
            raise Problem(409, f"{action} is not allowed while the pod is {status}")
        if action == "start":
            self._require_credit()
            if not world.start_again(node):
                world.stop(node)  # RunPod queues no start
                raise Problem(400, "There are not enough free GPUs on the host machine to start this pod.")
        else:
            {"stop": world.stop, "restart": world.reboot, "terminate": world.destroy}[action](node)
        self._changed(node, action)
        return None if action == "terminate" else await self._row(pod_id)

    async def log(self, pod_id: str) -> str:
        return self._hosts.container_log(self._node(pod_id)) if self._hosts else ""

    def _created(self, node: Node, body: Json) -> None:
        if self._hosts:
            self._hosts.attach_key(node.id, self._public_key)

    def _changed(self, node: Node, action: str) -> None:
        """For real containers."""

    async def _state(self, node: Node) -> tuple[str, dict[str, int]]:
        """Its status, and its outer ports by names like "22/tcp"."""
        now = self._world.now
        if node.power is not Power.ON:
            return "EXITED", {}
        if not is_up(node, now):
            return "ERROR" if node.dead(now) else "STARTING", {}
        return "RUNNING", {"22/tcp": await self._hosts.port_for(node.id)} if self._hosts else {}

    async def _row(self, pod_id: str) -> Json:
        node, pool, body = self.orders[pod_id]
        status, ports = await self._state(node)
        direct = {"host": LOOPBACK, "port": ports.get("22/tcp"), "username": "root", "command": "ssh"}
        runtime = {
            "uptime": int(self._world.now - node.power_since),
            "gpus": [{"util": 97 if node.held or node.phase(self._world.now) == "params_done" else 0}],
            "ports": [
                {"private": int(name.partition("/")[0]), "public": port, "type": "tcp", "ip": LOOPBACK}
                for name, port in ports.items()
            ],
        }
        unset: dict[str, Any] = {
            "args": "",
            "disk": 20,
            "mounts": {},
            "ports": [],
            "env": {},
            "registry": None,
        }
        return {name: body.get(name, default) for name, default in unset.items()} | {
            "id": pod_id,
            "name": body["name"],
            "image": body["image"],
            "status": status,
            "actions": ACTIONS[status],
            "gpu": {"id": body["gpu"]["id"], "count": body["gpu"].get("count", 1), "memory": RAM_GIB},
            "cloud": "SECURE",
            "dataCenterId": pool.data_center,
            "cudaVersion": "13.0",
            "cost": 0.0 if status == "EXITED" else pool.price,
            "ssh": {"proxy": None, "direct": direct if direct["port"] else None},
            "runtime": runtime if status == "RUNNING" else None,
            "template": None,
            "locked": False,
            "globalNetworking": {"enabled": False},
            "createdAt": datetime.fromtimestamp(node.rented_at, UTC).isoformat(),
            "startedAt": datetime.fromtimestamp(node.power_since, UTC).isoformat(),
        }

    def _gpu_type(self, gpu: str, *, with_stock: bool) -> Json:
        pools = [pool for pool in self.pools.all if pool.gpu == gpu]
        left = {pool.data_center: pool.stated - self.pools.in_use(pool) for pool in pools}
        stock = {
            "availability": _level(sum(left.values())),
            "dataCenters": [{"id": id, "name": id, "availability": _level(n)} for id, n in left.items()],
        }
        return (stock if with_stock else {}) | {
            "id": _gpu_id(gpu),
            "name": gpu,
            "pool": None,
            "manufacturer": "NVIDIA",
            "memory": round(CARDS.get(gpu, OTHER_CARD)[0] / 1024),
            "secure": True,
            "community": False,
            "price": {"secure": pools[0].price, "community": 0},
            "maxCount": {"secure": 8, "community": 0},
        }

    def _node(self, pod_id: str) -> Node:
        if pod_id not in self.orders or self.orders[pod_id][0].id not in self._world.nodes:
            raise Problem(404, "pod not found")
        return self.orders[pod_id][0]

    def _require_credit(self) -> None:
        if not self.has_credit:
            raise Problem(402, "Your account balance is too low to rent a pod.")


def _gpu_id(gpu: str) -> str:
    return f"NVIDIA GeForce {gpu}"


def _level(count: int) -> str:
    return "NONE" if count <= 0 else "LOW" if count < 3 else "MEDIUM" if count < 6 else "HIGH"
