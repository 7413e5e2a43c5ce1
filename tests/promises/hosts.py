"""What SSH finds on a node, as read by the product's own probe reader and diagnosis rules."""

from collections import defaultdict
from dataclasses import replace
from datetime import UTC, datetime
from functools import cache
from pathlib import Path

from fleetwarden.diagnosis.collect.samples import to_sample
from fleetwarden.diagnosis.parse.probe import read_probe
from fleetwarden.diagnosis.snapshot import ProviderView, Snapshot
from fleetwarden.domain.model.health import COMPLETED, PROGRESS_AT, Drain, Probe
from fleetwarden.profiles import load_profile
from fleetwarden.sim.hosts import lines
from fleetwarden.sim.hosts.output import Container

MINUTE = 60.0
LOG_BYTES = 6_000
JOBS_IN_THE_TAIL = 4  # the worker is talkative, so its ready line soon leaves what a probe reads
READ_AGAIN = 60 * MINUTE


@cache
def profile_of(workload):
    own = str(Path(__file__).with_name("worker.toml"))
    return load_profile({"prover": "cuzk", "worker": own}.get(workload, workload))


class Hosts:
    def __init__(self, world):
        self.world, self.profile = world, profile_of(world.story.workload)
        self._containers = defaultdict(Container)
        self._read = {}

    def probe(self, node, reached):
        """The reader takes most of the search's time. So its last reading stands for up to an hour while
        nothing changes on a node that has started, except a sound one's count of jobs."""
        world = self.world
        if not world.answers(node):
            return Probe(error="timeout")
        sound = world.can_work(node) and not world.database_down
        situation = (sound, node.power_since, world.troubles["workers_stall"], world.database_down, reached)
        situation += (world.drain(node), world.lives[node.id].worker_began)
        before, at, completed, probe = self._read.get(node.id, (None, 0.0, 0, None))
        if before == situation and world.now - at < READ_AGAIN:
            if sound and probe.serving and not probe.warning and (completed or not node.completed):
                return self._carried(probe, node, node.completed - completed)
            if probe.warning and not (sound or world.advances(node)):
                return probe
        probe = read_probe(self._sample(node, 0.0), self.profile, reached)
        self._read[node.id] = (situation, world.now, node.completed, probe)
        return probe

    def snapshot(self, node, rental, request):
        """Both samples are of one moment, so that the world need not move within a round."""
        seen = self.world.answers(node)
        return Snapshot(
            provider=ProviderView(
                actual_status=rental.status,
                status_msg=rental.status_msg or None,
                status_minutes=request.watch.status_for / MINUTE,
                intended_status="running" if rental.wants_gpu else "stopped",
                bid_without_gpu=rental.is_bid_without_gpu,
            ),
            phase=request.watch.phase,
            ssh_error=None if seen else "timeout",
            samples=(self._sample(node, MINUTE), self._sample(node, 0.0)) if seen else (),
            watch=request.watch,
            peers=request.peers,
            proven=request.proven,
        )

    def _carried(self, probe, node, more):
        marks = {**probe.marks, PROGRESS_AT: node.last_proof_at} if more else probe.marks
        if probe.completed is None:
            return replace(probe, marks=marks)
        completed = probe.completed + more
        return replace(
            probe,
            marks=marks | {COMPLETED: completed} if completed else marks,
            completed=completed,
            busy=node.held,
        )

    def _sample(self, node, ago):
        world, life = self.world, self.world.lives[node.id]
        if life.foreign:
            readings = {
                "time": str(world.now),
                "ps": f"{lines.PS_HEADER}\n      1 9000  0.4 3145 Sl   jupyter",
            }
        elif world.story.workload == "prover":
            container = self._containers[node.id]
            failing = life.error and world.now >= node.downloaded_at
            container.extra_lines["entrypoint"] = (
                [lines.say(node.downloaded_at, life.error)] if failing else []
            )
            readings = container.readings(node, world)
        elif world.story.workload == "command":
            readings = self._command(node, life)
        else:
            readings = self._worker(node, life.error)
        return to_sample(readings, self.profile, world.now + world.skew - ago, LOG_BYTES, str)

    def _worker(self, node, error):
        now, began = self.world.now, max(node.booted_at, node.power_since)
        until = min(now, node.dies_at, node.downloaded_at if error else node.ready_at)
        shards = int(max(until - began, 0) // MINUTE)
        log = [(began, "worker 1 starting"), (began, "loading model")]
        log += [(began + n * MINUTE, f"loaded shard {n}") for n in range(max(shards - 1, 1), shards + 1)]
        if error and now >= node.downloaded_at:
            log.append((max(node.downloaded_at, began), error))
        if node.ready_at <= min(now, node.dies_at):
            log.append((node.ready_at, "worker 1 is ready"))
        if node.completed and node.last_proof_at >= node.ready_at:
            long_ago = node.last_proof_at - node.ready_at > JOBS_IN_THE_TAIL * 5 * MINUTE
            log = [
                *([] if long_ago else log),
                (node.last_proof_at, "job taken"),
                (node.last_proof_at, "job done"),
            ]
        if node.held and self.world.troubles["workers_stall"]:
            log.append((log[-1][0], "job taken"))
        if node.dead(now):
            log.append((max(node.dies_at, began), "RuntimeError: CUDA error: unspecified launch failure"))
        return {
            **_machine(node, now),
            "log:worker": "\n".join(f"{datetime.fromtimestamp(at, UTC):%FT%TZ} {text}" for at, text in log),
            "ps": f"{lines.PS_HEADER}\n    310 {now - began:7.0f}  0.4   3145000 Sl   python3 /app/worker.py",
        }

    def _command(self, node, life):
        """What command.sh says of a worker whose `ready` is set. A broken one crashes every minute."""
        world, now, drain = self.world, self.world.now, self.world.drain(node)
        booted = max(node.booted_at, node.power_since)
        began, pid = max(booted, life.worker_began), 310 + int(life.worker_began % 1000)
        error, fails_at = life.error, max(node.downloaded_at, began)
        if node.dead(now):
            error, fails_at = "RuntimeError: CUDA error: unspecified launch failure", max(node.dies_at, began)
        crashes = int((now - fails_at) // MINUTE) + 1 if error and now >= fails_at else 0
        until = fails_at if crashes else min(now, node.ready_at)
        looks = int((until - began) // MINUTE)
        log = [(booted, "entrypoint starting"), (began, f"started the worker (pid {pid})")]
        log += [(began + n * MINUTE, f"the worker is loading, at look {n}") for n in range(1, looks + 1)[-3:]]
        serves = node.ready_at <= until
        log += [(node.ready_at, "the worker serves")] * serves
        if node.completed and node.last_proof_at >= node.ready_at:
            log.append((node.last_proof_at, "the worker is at work"))
        for n in range(crashes)[-12:]:
            at, pid = fails_at + n * MINUTE, 2000 + n
            log += [(at, f"the worker says: {error}"), (at, "the worker exited 1; next start in 15s")]
            log += [(at, f"started the worker (pid {pid})")]
            began = at
        if serves and world.database_down and not crashes:
            refused = "the worker says: ERROR Cannot connect to the queue: Connection refused"
            log += [(at, refused) for n in range(12, 0, -1) if (at := now - n * MINUTE) >= world.outage[0]]
        processes = [(44, booted, "/bin/sh /var/lib/fleetwarden/entrypoint.sh")]
        processes += [(pid, began, "celery -A app worker")] * (drain is not Drain.DONE)
        rows = [f"{id:7} {now - at:7.0f}  0.4   3145000 Sl   {args}" for id, at, args in processes]
        return {
            **_machine(node, now),
            "log:entrypoint": "\n".join(lines.say(*line) for line in sorted(log, key=lambda line: line[0])),
            "ps": "\n".join([lines.PS_HEADER, *rows]),
            "phase": "running" if serves and not crashes else "starting",
            "pid": "" if drain is Drain.DONE else str(pid),
            "drain": drain.value,
        }


def _machine(node, now):
    gpu = f"NVIDIA GeForce {node.machine.host.gpu_name}, {97 if node.held else 0}, 9400, 24564, 58"
    return {
        "time": str(now),
        "nvidia_smi": lines.GPU_LOST if node.dead(now) else gpu,
        "dmesg": lines.OFF_THE_BUS if node.dead(now) else "",
    }
