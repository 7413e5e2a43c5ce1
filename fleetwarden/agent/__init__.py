"""The deciding agent. It only asks: the round carries its calls out, through the gate."""

from fleetwarden.agent.turn import take_turn

__all__ = ["take_turn"]
