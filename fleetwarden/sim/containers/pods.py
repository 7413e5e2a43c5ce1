"""The simulated RunPod with a real container behind each pod. It adds no sshd, and each start is afresh."""

from fleetwarden.sim.containers.instance import Blueprint
from fleetwarden.sim.containers.site import Containers, unfit_variable
from fleetwarden.sim.runpod.account import Problem, SimulatedPods
from fleetwarden.sim.vast.rows import Json
from fleetwarden.sim.world.engine import World
from fleetwarden.sim.world.node import Node, Power
from fleetwarden.sim.world.pools import Pools


class ContainerPods(SimulatedPods):
    def __init__(self, world: World, pools: Pools, containers: Containers) -> None:
        super().__init__(world, pools)
        self._containers = containers

    async def create(self, body: Json) -> Json:
        if unfit_variable(body.get("env", {})) is not None or not body.get("entrypoint"):
            raise Problem(400, "the simulator needs an entrypoint, and variables of one line each")
        return await super().create(body)

    async def log(self, pod_id: str) -> str:
        return await self._containers.of[self._node(pod_id).id].log()

    def _created(self, node: Node, body: Json) -> None:
        blueprint = Blueprint(
            body["image"],
            (*body["entrypoint"], *body.get("cmd", ())),
            body.get("env", {}),
            body.get("ports", ()),
            {"/root/.ssh/authorized_keys": self._containers.tunnel.public_key},
            erased=True,
            volume=body.get("mounts", {}).get("persistent", {}).get("path", ""),
        )
        self._containers.create(node.id, blueprint).start()

    def _changed(self, node: Node, action: str) -> None:
        pod = self._containers.of[node.id]
        {"start": pod.start, "stop": pod.stop, "restart": pod.restart, "terminate": pod.destroy}[action]()

    async def _state(self, node: Node) -> tuple[str, dict[str, int]]:
        container = self._containers.of[node.id]
        await container.refresh()
        state = container.state
        if node.power is not Power.ON:
            return "EXITED", {}
        if state.error or state.status == "exited":
            return "ERROR", {}
        return "RUNNING" if state.ports else "STARTING", state.ports
