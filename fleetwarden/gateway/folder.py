"""The files through which the controller and the gateway talk, so that either can be away."""

import os
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from fleetwarden.clients.file_lock import is_locked_exclusively
from fleetwarden.clients.provider import SshAddress
from fleetwarden.config.environment import home
from fleetwarden.domain.model.demand import Traffic, Worker
from fleetwarden.domain.model.payloads import adapter

STALE = 30.0  # seconds after which a report shows a gateway that hangs


@dataclass(frozen=True, slots=True)
class Route:
    addresses: tuple[SshAddress, ...]
    host_key: str  # the pinned fingerprint
    rate: float
    accepting: bool


@dataclass(frozen=True, slots=True)
class Slice:
    """A few seconds of traffic."""

    began_at: float
    arrivals: int
    successes: int
    turned_away: int
    request_seconds: float  # the requests that are being served, summed over time


@dataclass(frozen=True, slots=True)
class Report:
    at: float
    digest: str  # of its blueprint
    by_controller: bool  # `run` started it, and so looks after it
    workers: Mapping[int, Worker]  # the instances that answer, or hold a request
    troubles: Mapping[int, str]  # why an instance that should take requests cannot be reached
    waiting: int
    slices: tuple[Slice, ...]  # of the last hour
    traffic: Traffic


class Folder:
    def __init__(self, fleet_name: str) -> None:
        self.path = home().absolute() / f"gateway-{fleet_name}"
        self.lock = self.path / "lock"  # held by the gateway
        self.stop = self.path / "stop"  # asks it to end
        self.log = self.path / "log"
        self.report_file = self.path / "report.json"
        self._routes_file = self.path / "routes.json"

    def make(self) -> None:
        self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.path.mkdir(mode=0o700, exist_ok=True)

    def is_served(self) -> bool:
        return self.lock.exists() and is_locked_exclusively(self.lock)

    def routes(self) -> dict[int, Route] | None:
        """None if there is no list to read, which is not an empty list."""
        routes: dict[int, Route] | None = _read(self._routes_file, dict[int, Route])
        return routes

    def report(self) -> Report | None:
        """None unless a gateway is at work."""
        report: Report | None = _read(self.report_file, Report) if self.is_served() else None
        return report if report and abs(time.time() - report.at) < STALE else None

    def write_routes(self, routes: Mapping[int, Route]) -> None:
        self.make()
        _write(self._routes_file, adapter(dict[int, Route]).dump_json(routes))

    def write_report(self, report: Report) -> None:
        _write(self.report_file, adapter(Report).dump_json(report))


def _read(file: Path, kind: Any) -> Any:
    try:
        return adapter(kind).validate_json(file.read_bytes())
    except (OSError, ValidationError):
        return None


def _write(file: Path, data: bytes) -> None:
    draft = file.with_suffix(f".{os.getpid()}")
    draft.write_bytes(data)
    draft.replace(file)
