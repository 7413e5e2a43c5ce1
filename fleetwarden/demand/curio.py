"""Demand from a Curio cluster: what the rows of its database mean for the fleet."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from functools import partial

from pydantic import SecretStr

from fleetwarden.clock import Clock
from fleetwarden.config.demand import CurioSettings
from fleetwarden.demand.base import DemandSource
from fleetwarden.demand.curio_database import CurioDatabase
from fleetwarden.demand.curio_queries import (
    ClusterSnapshot,
    CurioMachine,
    MachineOutput,
    ProofMarket,
    read_snapshot,
    set_cordon,
)
from fleetwarden.demand.curio_storage import storage_warning
from fleetwarden.domain.model.demand import Demand, Worker
from fleetwarden.domain.model.text import one_line
from fleetwarden.domain.model.units import HOUR, MINUTE
from fleetwarden.errors import Unavailable

MARKET_DEADLINE = 45 * MINUTE
# Curio tops its buffer up to 8 once it is down to 5, and it dips lower while the market answers.
BUFFER_FILLED = 4
SATURATED_AFTER = 4 * MINUTE

_RENTED = re.compile(r"C\.\d+")


def _name_of(instance_id: int) -> str:
    return f"C.{instance_id}"


class _Addresses:
    """Who has used which address in the last hour. History is by address, and outlives a machine's row."""

    def __init__(self) -> None:
        self._last_seen: dict[tuple[str, str], float] = {}
        self._our_names: set[str] = set()

    def note(self, machines: list[CurioMachine], our_names: Collection[str], now: float) -> None:
        seen = self._last_seen | {(machine.address, machine.name): now for machine in machines}
        self._last_seen = {use: at for use, at in seen.items() if at > now - HOUR}
        self._our_names = {*self._our_names, *our_names} & {name for _, name in self._last_seen}

    def users(self) -> dict[str, set[str]]:
        users = defaultdict(set)
        for address, name in self._last_seen:
            if name:  # a machine has no name for a moment while it registers
                users[address].add(name)
        return users

    def ours(self) -> list[str]:
        return [address for address, names in self.users().items() if names <= self._our_names]


class CurioDemand(DemandSource):
    def __init__(
        self, settings: CurioSettings, password: SecretStr | None, clock: Clock, *, tunnel: bool = False
    ) -> None:
        """`tunnel` says that the instances reach the cluster through one."""
        self._tunnel = tunnel
        self._database = CurioDatabase(settings, password)
        self._tasks = settings.tasks
        self._clock = clock
        self._addresses = _Addresses()
        self._filled_since: float | None = None

    async def read(self, instance_ids: Collection[int]) -> Demand:
        try:
            snapshot = await self._database.read(partial(read_snapshot, tasks=self._tasks))
        except Unavailable:
            self._filled_since = None  # the buffer may empty unseen
            raise
        danger = [await storage_warning(self._database)] if self._tunnel else []
        ids = {_name_of(instance_id): instance_id for instance_id in instance_ids}
        self._addresses.note(snapshot.machines, ids, self._clock.now())
        ours = [machine for machine in snapshot.machines if machine.live and machine.name in ids]
        users = self._addresses.users()
        output = [snapshot.output[each] for each in self._addresses.ours() if each in snapshot.output]
        market, sectors = snapshot.market, snapshot.sectors
        market_active = market.enabled or market.in_flight > 0
        return Demand(
            pending=snapshot.waiting.count + market.without_task + sectors.ready,
            running=sum(machine.proving for machine in ours),
            oldest_wait=max(snapshot.waiting.oldest, market.oldest),
            throughput_15m=sum(each.completed_15m for each in output) * 4.0,
            throughput_1h=float(sum(each.completed_1h for each in output)),
            arriving_soon=sectors.soon,
            arriving_later=sectors.later,
            saturated=self._stays_filled(market),
            deadline=MARKET_DEADLINE if market_active else None,
            needs_worker=market_active and not any(map(_can_keep_the_market, snapshot.machines)),
            can_cordon=snapshot.schema.may_cordon,
            workers={
                ids[name]: _worker([row for row in ours if row.name == name], users, snapshot.output)
                for name in sorted({machine.name for machine in ours})
            },
            note=" ".join(filter(None, [*danger, *_notes(snapshot, ours)])),
        )

    async def cordon(self, instance_id: int, cordoned: bool) -> None:
        await self._database.write(partial(set_cordon, name=_name_of(instance_id), cordoned=cordoned))

    def _stays_filled(self, market: ProofMarket) -> bool:
        """A big fleet turns the buffer over quickly, so short waits alone do not show that it keeps up."""
        if not market.enabled or market.waiting < BUFFER_FILLED:
            self._filled_since = None
            return False
        now = self._clock.now()
        if self._filled_since is None:
            self._filled_since = now
        return max(market.oldest, now - self._filled_since) >= SATURATED_AFTER


def _can_keep_the_market(machine: CurioMachine) -> bool:
    """A rented machine does not count: we may have just destroyed it, or its fleet may count on ours."""
    return (
        machine.live
        and machine.serves_market
        and not machine.cordoned
        and not _RENTED.fullmatch(machine.name)
    )


def _worker(
    rows: list[CurioMachine], users: Mapping[str, set[str]], output: Mapping[str, MachineOutput]
) -> Worker:
    """An instance has several rows when it came back under another address."""
    addresses = [address for address, names in users.items() if rows[0].name in names]
    own = [output[address] for address in addresses if address in output]
    shared = any(len(users[address]) > 1 for address in addresses)
    return Worker(
        held=sum(row.held for row in rows),
        cordoned=all(row.cordoned for row in rows),
        holds_intake=any(row.holds_intake for row in rows),
        completed_last_hour=None if shared else sum(each.completed_1h for each in own),
        errors_last_hour=None if shared else sum(each.errors_1h for each in own),
    )


def _notes(snapshot: ClusterSnapshot, ours: list[CurioMachine]) -> Iterator[str]:
    fallback = "so an instance counts as drained when its daemon is idle."
    if not snapshot.schema.has_cordons:
        yield f"This version of Curio has no cordons, {fallback}"
    elif not snapshot.schema.may_cordon:
        yield f"The database user is read-only and cannot cordon, {fallback} See docs/guide/provers.md."
    if abandoned := snapshot.market.abandoned + snapshot.sectors.abandoned:
        yield f"Jobs that are out of attempts and need a person, not a GPU: {abandoned}."
    live = [machine for machine in snapshot.machines if machine.live]
    for mine in ours:
        if any(other.address == mine.address and other.name != mine.name for other in live):
            yield f"Machines share the address {one_line(mine.address, 60)}. Give each its own --listen."
            break
