"""What a demand source reports. A source that cannot be read reports nothing: that is unknown demand."""

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Worker:
    """One of our instances, as the source of work sees it."""

    held: int = 0  # jobs it has claimed and not finished
    cordoned: bool = False
    holds_intake: bool = False  # it runs the task that fetches work for the whole cluster
    completed_last_hour: int | None = None
    errors_last_hour: int | None = None


@dataclass(frozen=True, slots=True)
class Traffic:
    """The gateway's last hour. Latency is the seconds until an instance began to answer."""

    url: str
    in_hand: int
    requests: int
    errors: int  # that reached a client. Its own bad requests are left out, where the server calls them so
    turned_away: int  # for want of an instance
    latency_median: float | None
    latency_95: float | None

    @property
    def line(self) -> str:
        line = (
            f"The gateway at {self.url} has {self.in_hand} requests in hand. In the last hour it had "
            f"{self.requests}, of which {self.errors} failed and {self.turned_away} found no instance."
        )
        half, most = (round(1000 * (each or 0.0)) for each in (self.latency_median, self.latency_95))
        return (
            f"{line} Half of the answers began within {half} ms, and 95% within {most} ms." if most else line
        )


@dataclass(frozen=True, slots=True)
class Demand:
    target_per_hour: float | None = None  # a rate asked for outright; without it the queue sizes the fleet
    pending: int = 0
    running: int = 0  # held by our instances
    oldest_wait: float = 0.0
    throughput_15m: float = 0.0  # per hour, by our instances alone, so other workers' share is left out
    throughput_1h: float = 0.0
    arriving_soon: int = 0  # due within about one startup
    arriving_later: int = 0
    saturated: bool = False  # a capped queue stays full: demand is at least capacity, by an unknown amount
    deadline: float | None = None  # jobs are lost when they wait longer than this
    needs_worker: bool = False  # the source would be stranded without one of ours
    can_cordon: bool = False
    workers: Mapping[int, Worker] | None = None  # live ones by instance id; None if the source cannot tell
    note: str = ""  # a limitation that the operator should know, such as a read-only database user
    found: str = ""  # what the source took for the queue, for `check` to print
    traffic: Traffic | None = None

    @property
    def is_contradictory(self) -> bool:
        """It asks for nothing while jobs wait."""
        return self.target_per_hour == 0 and self.pending > 0
