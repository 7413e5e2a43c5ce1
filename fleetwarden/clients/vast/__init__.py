"""vast.ai, in the fleet's own types. Its wire formats go no further than this package."""

from fleetwarden.clients.vast.client import VastClient
from fleetwarden.clients.vast.search import SearchQuotaExceeded

__all__ = ["SearchQuotaExceeded", "VastClient"]
