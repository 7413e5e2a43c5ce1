"""The planner's memory of demand."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Outlook:
    at: float = 0.0
    backlog: int = 0
    arrivals_per_hour: float = 0.0
