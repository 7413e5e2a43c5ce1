"""What a demand source is, and what most share: the login, and safe quotes of a server's words."""

from abc import ABC, abstractmethod
from collections.abc import Collection

from fleetwarden.clients.redaction import Redactor
from fleetwarden.config.environment import Secrets
from fleetwarden.domain.model.demand import Demand
from fleetwarden.domain.model.text import one_line
from fleetwarden.errors import AccessDenied, InputError

TIMEOUT = 10.0


class DemandSource(ABC):
    """Calls end in bounded time. They fail with Unavailable or AccessDenied."""

    @abstractmethod
    async def read(self, instance_ids: Collection[int]) -> Demand:
        """`instance_ids` are our instances. A failure means unknown demand, never zero."""

    async def cordon(self, instance_id: int, cordoned: bool) -> None:
        """Safe to repeat. Only a later `read` shows that it took hold: the worker may not be there yet."""
        raise AccessDenied('This demand source cannot cordon. "curio" and "http" can.')

    async def aclose(self) -> None:  # noqa: B027
        """Most keep no connection between rounds."""


def login(secrets: Secrets) -> tuple[str, str]:
    """The user and the password. Both are empty if there is no login."""
    pair = secrets.fleetwarden_demand_login.get_secret_value() if secrets.fleetwarden_demand_login else ":"
    user, colon, password = pair.partition(":")
    if not colon or not pair.isprintable():
        raise InputError(
            "FLEETWARDEN_DEMAND_LOGIN must be USER:PASSWORD, on one line. With no user, write :PASSWORD."
        )
    return user, password


def quote(words: object, secrets: Secrets) -> str:
    """A source may well know other secrets than its own, such as the database's password."""
    return one_line(Redactor(secrets.values())(str(words)))
