"""How a fleet stands with each of its providers. A fleet with one provider has none of these."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Standing:
    listed: bool = True  # its listing could be read
    credit: float | None = None  # None is unknown, or the provider tells no balance
    refused_at: float | None = None  # when it last refused for want of credit
