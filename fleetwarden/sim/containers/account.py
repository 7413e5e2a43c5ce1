"""The simulated account, with each order passed on to a container and each row read from one."""

import asyncio
from pathlib import Path

from fleetwarden.domain.model.requirements import HostRequirements
from fleetwarden.sim.containers.instance import LAUNCHER, Blueprint
from fleetwarden.sim.containers.market import traits_for
from fleetwarden.sim.containers.site import Containers, unfit_variable
from fleetwarden.sim.loopback import LOOPBACK
from fleetwarden.sim.vast import queries
from fleetwarden.sim.vast.account import SimulatedAccount
from fleetwarden.sim.vast.queries import Refused
from fleetwarden.sim.vast.rows import PORT_KEY, Json, instance_row, port_map, token
from fleetwarden.sim.world.engine import World
from fleetwarden.sim.world.node import Node, Power

OFFER_ONLY = ("disk_space", "gpu_total_ram")


class ContainerAccount(SimulatedAccount):
    def __init__(self, world: World, needs: HostRequirements, containers: Containers) -> None:
        super().__init__(world, None)
        self.traits = traits_for(needs)
        self._containers, self._instances = containers, containers.of

    def create(self, offer_id: int, body: Json) -> Node:
        env = {name: value for name, value in (body.get("env") or {}).items() if not PORT_KEY.fullmatch(name)}
        if (name := unfit_variable(env)) is not None:
            raise Refused(
                400, "invalid_args", f"env: {name[:40]!r} is neither a port nor a one-line variable"
            )
        node = super().create(offer_id, body)
        launch, containers = self.launches[node.id], self._containers
        env |= {
            "CONTAINER_ID": str(node.id),
            "CONTAINER_API_KEY": token("key", node.id),
            "VAST_CONTAINERLABEL": f"C.{node.id}",
            "PUBLIC_IPADDR": LOOPBACK,
            "GPU_COUNT": str(node.machine.host.num_gpus),
        }
        files = {
            LAUNCHER: Path(__file__).with_name("launch.sh").read_text(encoding="utf-8"),
            "/root/onstart.sh": launch.onstart or "",
            "/.vast/reach": "".join(f"{n:04X}\n" for n in containers.reach),
            "/.vast/keys": "",
            "/.vast/provider_key": containers.tunnel.public_key,
        }
        blueprint = Blueprint(launch.image, ("/bin/sh", LAUNCHER), env, {"22/tcp", *launch.ports}, files)
        instance = containers.create(node.id, blueprint, self.provider_port)
        if node.power is Power.ON:  # else its bid has lost
            instance.start()
        return node

    def change(self, node_id: int, body: Json) -> Json:
        reply = super().change(node_id, body)
        if body.get("state") == "running":
            self._instances[node_id].start()
        elif body.get("state") == "stopped":
            self._instances[node_id].stop()
        return reply

    def reboot(self, node_id: int) -> Json:
        if self._node(node_id).power is Power.ON:
            self._instances[node_id].restart()
        return super().reboot(node_id)

    def destroy(self, node_id: int) -> Json:
        reply = super().destroy(node_id)
        self._instances[node_id].destroy()
        return reply

    def stop_all_if_broke(self) -> None:
        """The server calls this before each request, so it also stops and starts the containers of bids."""
        super().stop_all_if_broke()
        for node in self._nodes.values():
            instance = self._instances[node.id]
            if node.power is not Power.ON and instance.wanted_on:
                instance.stop()
            elif node.power is Power.ON and node.auction and not instance.wanted_on:
                instance.start()

    async def rows(self) -> list[Json]:
        await asyncio.gather(*(self._instances[node_id].refresh() for node_id in self._nodes))
        return await super().rows()

    async def show(self, node_id: int) -> Json:
        if node_id in self._nodes:
            await self._instances[node_id].refresh()
        return await super().show(node_id)

    async def log(self, node_id: int, body: Json) -> str:
        self._node(node_id, "invalid_id")
        return queries.log_tail(await self._instances[node_id].log(), body)

    def _attach(self, node_id: int, key: str) -> bool:
        return self._instances[node_id].attach_key(key)

    async def _row(self, node: Node) -> Json:
        state = self._instances[node.id].state
        row = instance_row(node, self.launches[node.id], self._world.now, state.ports.get("22/tcp"))
        row |= {name: value for name, value in self.traits.items() if name not in OFFER_ONLY}
        row |= {"actual_status": state.status, "gpu_util": None}
        if state.error or state.status == "loading":
            row["status_msg"] = state.error or None
        row.pop("ports", None)
        if state.ports:
            row["ports"] = port_map(state.ports)
        return row
