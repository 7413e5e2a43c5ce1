"""What a simulated node's container shows: its logs, processes and status, made up from the Node."""

import json
import math
import re
import shlex
from collections import defaultdict, deque
from dataclasses import dataclass, field, replace
from typing import Any

from fleetwarden.domain.model.units import MINUTE
from fleetwarden.sim.hosts import lines
from fleetwarden.sim.world.engine import RESUME, World
from fleetwarden.sim.world.node import DOWNLOAD_GB, Node, Power
from fleetwarden.sim.world.watcher import NodeWatcher

GIB = 2**30
DISK_KB = 262_144_000
BENCHMARK_PROOFS = 12
TICK = MINUTE  # between two of a recurring line
SHOWN = 3  # how many of a routine line are kept, to be cheap
SHOWN_ERRORS = 11
_BOUNDARY = re.compile(r"^boundary=(\w+)$", re.MULTILINE)
_SECTION = re.compile(r"^section (\S+);(?:.*tail -c (\d+))?", re.MULTILINE)
_RENEWAL = re.compile(r"^mark=\S+ (new=.* claim=.* recorded=.*?) text=", re.MULTILINE)
_MOMENTS = ("booted_at", "downloaded_at", "ready_at", "dies_at", "power_since")


@dataclass(slots=True)
class Container:
    """What a node's logs need and the Node does not keep: its latest proofs, and its earlier starts."""

    extra_lines: defaultdict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    proofs: deque[tuple[float, int]] = field(default_factory=lambda: deque(maxlen=SHOWN))  # when, number
    started_at: float | None = None
    completed_before: int = 0  # by daemons of earlier starts

    def readings(self, node: Node, world: World) -> dict[str, str]:
        """By the names of the collector's sections."""
        self._catch_up(node, world.now)
        view = _View(node, world, self)
        readings = view.machine()
        for name, log in (("entrypoint", view.entrypoint()), ("cuzk", view.cuzk()), ("curio", view.curio())):
            readings[f"log:{name}"] = "\n".join([*log, *self.extra_lines[name]])
        return readings

    def run(self, script: str, node: Node, world: World) -> bytes | None:
        """What one of the collector's scripts would print. None for any other script."""
        boundary = _BOUNDARY.search(script)
        if not boundary:
            return None
        readings = self.readings(node, world)
        if renewal := _RENEWAL.search(script):
            node.watcher = node.watcher or NodeWatcher(has_key=not node.machine.host.pooled)
            words = (word.partition("=")[2] for word in shlex.split(renewal[1]))
            readings["lease"] = node.watcher.visit(world.now, *words)
        elif node.watcher:
            readings["lease"] = node.watcher.visit(world.now)
        return b"".join(
            f"\n{boundary[1]} {name}\n".encode() + readings.get(name, "").encode()[-int(tail or 0) :]
            for name, tail in _SECTION.findall(script)
        )

    def console(self, node: Node, world: World) -> str:
        if node.power is not Power.ON:
            return ""
        if node.phase(world.now) == "booting":
            return lines.CONTAINER_FAILED if node.dead(world.now) else ""
        return self.readings(node, world)["log:entrypoint"]

    def _catch_up(self, node: Node, now: float) -> None:
        seen = self.proofs[-1][1] if self.proofs else 0
        if self.started_at != node.power_since:
            self.started_at = node.power_since
            self.completed_before = node.completed if now < node.ready_at else seen
        if node.last_proof_at is not None and node.completed > seen:
            self.proofs.append((node.last_proof_at, node.completed))


class _View:
    def __init__(self, node: Node, world: World, container: Container) -> None:
        def by_host_clock(at: float) -> float:
            """Where the world shortens startups the host's clock runs fast, so its logs read the same."""
            return node.rented_at + (at - node.rented_at) / world.startup_scale

        moments: dict[str, Any] = {name: by_host_clock(getattr(node, name)) for name in _MOMENTS}
        self.node = node = replace(node, **moments)
        self.now = by_host_clock(world.now)
        self.outage = tuple(map(by_host_clock, world.outage or (math.inf, math.inf)))
        self.proofs = [(by_host_clock(at), number) for at, number in container.proofs]
        self.dead = node.dead(self.now)
        self.alive_until = min(self.now, node.dies_at)
        self.began = max(node.booted_at, node.power_since)
        self.daemon_began = max(node.downloaded_at, self.began)
        self.phase = node.phase(self.now)
        benchmarked = self.phase == "running" or node.power_since < node.dies_at
        soon_ready = node.downloaded_at <= node.power_since and node.ready_at < node.power_since + RESUME + 1
        self.resumed = benchmarked and soon_ready
        if self.resumed and self.phase == "params_done":
            self.phase = "bench_done"
        self.downloading = self.phase == "registered"
        self.gpu_lost = self.dead and not self.downloading
        self.completed = node.completed - container.completed_before

    def _failures(self) -> list[tuple[int, float]]:
        return _ticks(max(self.node.dies_at, self.began), self.now, SHOWN_ERRORS)

    def _benchmark_proofs(self) -> list[tuple[float, int]]:
        if self.resumed or self.downloading or self.node.dies_at < self.daemon_began:
            return []
        gap = (self.node.ready_at - self.daemon_began) / (BENCHMARK_PROOFS + 1)
        proofs = [(self.daemon_began + n * gap, n) for n in range(1, BENCHMARK_PROOFS + 1)]
        return [(at, n) for at, n in proofs if at <= self.alive_until]

    def entrypoint(self) -> list[str]:
        node, say = self.node, lines.say
        log = [say(self.began, "entrypoint starting"), say(self.began, "way home is open")]
        if self.downloading or self.began < node.downloaded_at:
            log.append(say(self.began, f"fetching proof parameters into {lines.PARAMETERS}"))
            if self.downloading:
                return log + self._download()
            log += [*lines.fetched(node.downloaded_at), say(node.downloaded_at, "parameters ready")]
        log.append(say(self.daemon_began, "started cuzk-daemon (pid 310)"))
        if not self.resumed:
            log += [say(self.daemon_began, "running benchmark"), "=== Batch Benchmark ==="]
            log += [lines.benchmarked(n, BENCHMARK_PROOFS) for _, n in self._benchmark_proofs()]
        if self.phase == "params_done":
            log += [lines.benchmark_failed(at) for _, at in self._failures()]
        if self.phase == "running":
            if not self.resumed:
                log += lines.benchmark_summary(node.ready_at, BENCHMARK_PROOFS, node.machine.true_rate)
            last_steps = ("way home is open", "started curio (pid 340)", "curio has joined the cluster")
            log += [say(node.ready_at, step) for step in last_steps]
        return log

    def _download(self) -> list[str]:
        node = self.node
        speed = DOWNLOAD_GB * 1e9 / (node.downloaded_at - node.booted_at)
        moments = [at for _, at in _ticks(self.began, self.alive_until, SHOWN)]
        log = [line for at in moments for line in lines.readouts(node.downloaded_gb(at) / DOWNLOAD_GB, speed)]
        return log + [line for n, at in self._failures() for line in lines.disk_full(at, n)]

    def cuzk(self) -> list[str]:
        if self.downloading:
            return []
        proofs = [(at, f"bench-{n}") for at, n in self._benchmark_proofs()[-SHOWN:]]
        proofs += [(at, lines.job(n)) for at, n in self.proofs]
        entries = [(at, lines.proved(at, job)) for at, job in proofs[-SHOWN:]]
        entries.append((self.daemon_began, lines.daemon_start(self.daemon_began, self._budget_gib())))
        entries += [
            (at, lines.gpu_panic(at, lines.job(self.node.completed + n))) for n, at in self._failures()
        ]
        return [line for _, entry in sorted(entries) for line in entry]

    def curio(self) -> list[str]:
        if self.phase != "running":
            return []
        ready_at, (down_from, down_until) = self.node.ready_at, self.outage
        entries = [(ready_at, lines.curio_start(ready_at))]
        entries += [(at, lines.submitted(at, n)) for at, n in self.proofs]
        entries += [(at, lines.task_failed(at, n)) for n, at in self._failures()]
        cut_off = _ticks(max(down_from, ready_at), min(down_until, self.now), SHOWN_ERRORS)
        entries += [(at, lines.database_down(at)) for _, at in cut_off]
        if not down_from <= self.now < down_until:
            since = max(down_until, ready_at) if down_until <= self.now else ready_at
            write, shown = (
                (lines.polled, SHOWN) if self.node.registered else (lines.unregistered, SHOWN_ERRORS)
            )
            entries += [(at, write(at)) for _, at in _ticks(since, self.now, shown)]
        return [line for _, line in sorted(entries)]

    def machine(self) -> dict[str, str]:
        host = self.node.machine.host
        fetched = int(self.node.downloaded_gb(self.now) * 1e9)
        used_kb = DISK_KB - 20 if self.dead and self.downloading else fetched // 1024 + 9_000_000
        working = self.node.held or self.phase == "params_done"
        gpu = f"NVIDIA GeForce {host.gpu_name}, {97 if working else 0}, {9400 if working else 396}, 24564, 58"
        return {
            "time": str(self.now),
            "phase": self.phase,
            "bench_rate": f"{self.node.machine.true_rate}" if self.phase in ("bench_done", "running") else "",
            "ps": self._processes(),
            "df": lines.df(DISK_KB, used_kb),
            "memory_current": str((20 if self.downloading else 150) * GIB),
            "memory_max": str(int(host.ram_gib * GIB)),
            "memory_events": "oom_kill 0",
            "download_bytes": str(fetched),
            "allocated_bytes": str(fetched),
            "status": "" if self.downloading else self._status(),
            "dmesg": lines.OFF_THE_BUS if self.gpu_lost else "",
            "nvidia_smi": lines.GPU_LOST if self.gpu_lost else gpu,
            "gpu_details": lines.GPU_LOST if self.gpu_lost else lines.GPU_DETAILS,
            "process_tree": self._processes(),
        }

    def _budget_gib(self) -> int:
        return int(self.node.machine.host.ram_gib * 0.85)

    def _processes(self) -> str:
        running = [(1, self.began, 3145, "bash /.launch"), (44, self.began, 4194, lines.ENTRYPOINT)]
        if self.downloading and not self.dead:
            running += [
                (66, self.began, 115_343, "curio fetch-params 32GiB"),
                (68, self.began, 41_943, lines.ARIA),
            ]
        if not self.downloading:
            running.append((310, self.daemon_began, 137_363_456, lines.DAEMON))
        if self.phase == "params_done" and not self.dead:
            running.append((320, self.daemon_began, 167_772, lines.BENCH))
        if self.phase == "running":
            running.append((340, self.node.ready_at, 1_461_236, f"curio run --name C.{self.node.id}"))
        rows = [f"{pid:7} {self.now - at:7.0f}  0.4 {rss:9} Sl   {args}" for pid, at, rss, args in running]
        return "\n".join([lines.PS_HEADER, *rows])

    def _status(self) -> str:
        completed = self.completed + len(self._benchmark_proofs())
        held = 2 if self.phase == "params_done" and not self.dead else self.node.held
        jobs = [
            {
                "job_id": lines.job(self.node.completed + n + 1),
                "proof_kind": "porep-c2",
                "started_secs_ago": 40.0,
            }
            | {"total_partitions": 10, "partitions_done": 4}
            for n in range(held)
        ]
        return json.dumps(
            {
                "uptime_secs": round(self.now - self.daemon_began, 1),
                "memory": {"total_bytes": self._budget_gib() * GIB},
                "pipelines": jobs,
                "counters": {"total_completed": completed, "total_failed": 0, "queue_depth": 0},
            }
        )


def _ticks(start: float, end: float, shown: int) -> list[tuple[int, float]]:
    """The last times from `start` to `end` at which a recurring line was written, with their numbers."""
    if end < start:
        return []
    last = int((end - start) // TICK)
    return [(n + 1, start + n * TICK) for n in range(max(0, last - shown + 1), last + 1)]
