"""How a fleet stands with each of its providers."""

from dataclasses import dataclass, replace


@dataclass(frozen=True, slots=True)
class FailedLaunches:
    """Launches in a row for which the provider named no instance, with the last one's time and answer."""

    count: int = 0
    at: float = 0.0
    answer: str = ""


@dataclass(frozen=True, slots=True)
class Standing:
    listed: bool = True  # its listing could be read
    credit: float | None = None  # None is unknown, or the provider tells no balance
    refused_at: float | None = None  # when it last refused for want of credit
    rebuffs: FailedLaunches = FailedLaunches()

    def after(self, old: "Standing") -> "Standing":
        """An observation, with what launches have taught. A refusal stands until a top-up."""
        topped_up = self.credit is not None and self.credit > max(old.credit or 0.0, 0.0)
        return replace(self, refused_at=None if topped_up else old.refused_at, rebuffs=old.rebuffs)
