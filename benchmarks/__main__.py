"""`python -m benchmarks [PART...]` measures fleetwarden against the simulator. It exits 1 on a miss."""

import argparse
import asyncio
import logging
import os
import sys

from benchmarks import costs, dashboard, days, gateway, nights, rounds
from fleetwarden.console import say
from fleetwarden.telemetry.logs import configure_logs


def main() -> int:
    parts = {
        "help": rounds.help_page,
        "round": rounds.quiet_round,
        "diagnoses": rounds.diagnoses,
        "resume": rounds.resume,
        "gateway": gateway.gateway,
        "model": days.steady_day,
        "nights": nights.nights,
        "costs": costs.books,
        "dashboard": dashboard.dashboard,
        "month": lambda: days.month(given.days),
    }
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"{', '.join(parts)}; all by default")
    parser.add_argument("--days", type=int, default=30, help="the length of the month")
    given: argparse.Namespace = parser.parse_args()
    if unknown := [name for name in given.parts if name not in parts]:
        parser.error(f"there is no part {unknown[0]}. Choose from {', '.join(parts)}")
    if given.days < 1:
        parser.error("--days must be at least 1")
    configure_logs(logging.ERROR)

    missed = False
    for name in given.parts or parts:
        say(f"{name} ({os.cpu_count()} cores, load average {os.getloadavg()[0]:.1f} before it)", "bold")
        for figure in asyncio.run(parts[name]()):
            verdict = {None: "", True: f"; meets: {figure.target}", False: f"; MISSES: {figure.target}"}
            say(f"  {figure.what}: {figure.measured}{verdict[figure.met]}")
            missed |= figure.met is False
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
