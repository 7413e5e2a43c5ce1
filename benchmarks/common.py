"""What the parts of the benchmark share."""

import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

DELAY = 0.05  # on each simulated call and SSH command


@dataclass(frozen=True, slots=True)
class Figure:
    what: str
    measured: str
    target: str = ""
    met: bool | None = None  # None without a target


@contextmanager
def scratch() -> Iterator[Path]:
    with TemporaryDirectory(prefix="fleetwarden-benchmark-", ignore_cleanup_errors=True) as folder:
        yield Path(folder)


@contextmanager
def timed(times: list[float]) -> Iterator[None]:
    began = time.perf_counter()
    yield
    times.append(time.perf_counter() - began)


def spread(times: list[float]) -> str:
    return f"{median(times):.2f} s (median of {len(times)}, {min(times):.2f} to {max(times):.2f})"


def resident_mb(pid: int) -> float:
    return int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(pid)])) * 1024 / 1e6
