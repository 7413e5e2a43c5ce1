"""How a fleet stands with each of its providers."""

from dataclasses import dataclass, replace


@dataclass(frozen=True, slots=True)
class Standing:
    listed: bool = True  # its listing could be read
    credit: float | None = None  # None is unknown, or the provider tells no balance
    refused_at: float | None = None  # when it last refused for want of credit

    def after(self, old: "Standing") -> "Standing":
        """A refusal stands until the account is topped up."""
        topped_up = self.credit is not None and self.credit > max(old.credit or 0.0, 0.0)
        return self if topped_up or old.refused_at is None else replace(self, refused_at=old.refused_at)
