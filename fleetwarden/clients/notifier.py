"""Alerts through apprise, and the heartbeat."""

import asyncio

import httpx
from pydantic import SecretStr

from fleetwarden.errors import InputError
from fleetwarden.settings import Settings

SEND_TIMEOUT = 20.0
HEARTBEAT_TIMEOUT = 5.0


class Notifier:
    def __init__(self, settings: Settings, alert_urls: SecretStr | None) -> None:
        self._title = f"fleetwarden: {settings.fleet.name}" + (" (dry run)" if settings.fleet.dry_run else "")
        # A dry run must not vouch for the real fleet's worker.
        self._heartbeat_url = None if settings.fleet.dry_run else settings.alerts.heartbeat_url
        self._http = httpx.AsyncClient(timeout=HEARTBEAT_TIMEOUT) if self._heartbeat_url else None
        self._apprise = None
        if alert_urls:
            import apprise

            self._apprise = apprise.Apprise()
            for number, url in enumerate(alert_urls.get_secret_value().split(), 1):
                if not self._apprise.add(url):
                    raise InputError(
                        f"Address {number} in FLEETWARDEN_ALERT_URLS is not an apprise URL. Correct it."
                    )

    @property
    def destinations(self) -> int:
        return len(self._apprise or ())

    async def send(self, text: str) -> bool:
        """Whether it need not be tried again."""
        if self._apprise is None:
            return True
        try:
            async with asyncio.timeout(SEND_TIMEOUT):
                return bool(await self._apprise.async_notify(text, self._title, body_format="text"))
        except TimeoutError:
            return False

    async def heartbeat(self) -> bool:
        if self._http is None or self._heartbeat_url is None:
            return True
        try:
            async with self._http.stream("GET", self._heartbeat_url) as reply:
                return reply.is_success
        except httpx.HTTPError:
            return False

    async def aclose(self) -> None:
        if self._http:
            await self._http.aclose()
