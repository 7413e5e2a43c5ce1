"""HTTP clients that treat proxies and certificates alike, and requests with limits on time and size."""

import asyncio
import ipaddress
import os
from collections.abc import Callable
from contextlib import aclosing
from typing import Any, TypeVar
from urllib.parse import urlsplit

import httpx

from fleetwarden.domain.model.text import one_line
from fleetwarden.errors import InputError

NEVER_CONNECTED = (httpx.ConnectError, httpx.ConnectTimeout, httpx.PoolTimeout, httpx.ProxyError)
# httpx parses a redirect's address even if it will not follow it, and lets some TLS errors through.
BROKEN_EXCHANGE = (httpx.HTTPError, httpx.InvalidURL, UnicodeError, OSError)

Client = TypeVar("Client")


class ReplyTooLarge(httpx.DecodingError):
    pass


def http_client(kind: Callable[..., Client], *urls: str | None, **options: Any) -> Client:
    """`kind` is the client's class, and `urls` are the addresses that the client will ask."""
    keep_from_proxy(*urls)
    try:
        return kind(**options)
    except ValueError:  # its words would quote the proxy's password
        raise InputError(
            "A proxy variable cannot be used. In http_proxy, https_proxy and all_proxy, give an address "
            "that begins with http://, https://, socks5:// or socks5h://."
        ) from None
    except OSError as error:
        raise InputError(
            f"The certificates cannot be read: {one_line(str(error))}. Check SSL_CERT_FILE and SSL_CERT_DIR."
        ) from None


async def exchange(
    client: httpx.AsyncClient, request: httpx.Request, seconds: float, most_bytes: int
) -> tuple[httpx.Response, bytes]:
    """httpx's own timeouts are for each read, so with those alone a reply that trickles would never end."""
    content = bytearray()
    async with asyncio.timeout(seconds), aclosing(await client.send(request, stream=True)) as response:
        async for chunk in response.aiter_bytes():
            content += chunk
            if len(content) > most_bytes:
                raise ReplyTooLarge(f"the reply is over {most_bytes:,} bytes")
    return response, bytes(content)


def keep_from_proxy(*urls: str | None) -> None:
    """No proxy can reach this machine's loopback, or should see its tokens. Every library reads no_proxy."""
    listed = os.environ.get("no_proxy") or os.environ.get("NO_PROXY", "")
    known = [each.strip() for each in listed.split(",") if each.strip()]
    hosts = ["localhost", "127.0.0.1", *filter(_is_loopback, (urlsplit(url or "").hostname for url in urls))]
    if "*" not in known:
        os.environ["no_proxy"] = ",".join(dict.fromkeys([*known, *map(str, hosts)]))


def _is_loopback(host: str | None) -> bool:
    try:
        return ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return (host or "").endswith(".localhost")
