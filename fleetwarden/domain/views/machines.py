"""The table of track records. People and the model read the same one."""

from collections.abc import Collection

from fleetwarden.domain.model.market import at_provider
from fleetwarden.domain.model.policy import Policy
from fleetwarden.domain.model.records import TrackRecord
from fleetwarden.domain.model.state import FleetState
from fleetwarden.domain.model.text import escape_markdown, one_line
from fleetwarden.domain.model.units import rough_duration

COLUMNS = (
    "machine",
    "GPU",
    "RAM GiB",
    "bench/hr",
    "delivered/hr",
    "errors/hr",
    "startup",
    "failures",
    "standing",
)


def machine_rows(
    state: FleetState, policy: Policy, machine_ids: Collection[int] | None = None
) -> list[tuple[str, ...]]:
    records = [(id, r) for id, r in state.records.items() if machine_ids is None or id in machine_ids]
    return [
        (
            str(machine_id),
            at_provider(one_line(record.gpu_name, 30) or "-", record.provider) + ", pool" * record.pooled,
            _figure(record.ram_gib or None),
            _figure(record.bench_rate),
            _figure(record.delivered_rate),
            str(record.errors),
            rough_duration(record.startup_seconds) if record.startup_seconds else "-",
            str(record.failures),
            _with_reason(standing(record, state.now, policy), state.ban_reasons.get(machine_id)),
        )
        for machine_id, record in sorted(records, key=lambda item: -(item[1].rate or 0.0))
    ]


def machine_table(state: FleetState, policy: Policy, machine_ids: Collection[int] | None = None) -> str:
    """As Markdown; empty if there is no record."""
    rows = machine_rows(state, policy, machine_ids)
    if not rows:
        return ""
    cells = [
        COLUMNS,
        ("---",) * len(COLUMNS),
        *((row[0], escape_markdown(row[1]), *row[2:-1], escape_markdown(row[-1])) for row in rows),
    ]
    return "\n".join(f"| {' | '.join(row)} |" for row in cells)


def standing(record: TrackRecord, now: float, policy: Policy) -> str:
    if record.banned:
        return "banned"
    if record.avoided(now, policy.safety.avoid_failed_for):
        return "avoided"
    return "proven" if record.startups > record.failures else "unproven"


def _with_reason(standing: str, reason: str | None) -> str:
    return f"{standing}: {reason}" if reason else standing


def _figure(value: float | None) -> str:
    return "-" if value is None else f"{value:.0f}"
