"""Checks an address in the configuration. No message repeats the address, which may hold a password."""

import ipaddress
import re
from pathlib import Path
from typing import Annotated
from urllib.parse import SplitResult, parse_qs, urlsplit

from pydantic import AfterValidator, ValidationInfo

from fleetwarden.errors import InputError

LOOPBACK = ("127.0.0.1", "localhost", "::1")
SHORTEST_PUBLIC_KEY = 16


def check_key_for(host: str, key: str, variable: str) -> None:
    """For a server of ours that listens on `host`, and lets in whoever has `key`."""
    if host not in LOOPBACK and len(key) < SHORTEST_PUBLIC_KEY:
        raise InputError(f"Beyond loopback, {variable} needs at least {SHORTEST_PUBLIC_KEY} characters.")


def web_address(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not _has_host(parts):
        raise ValueError("expected an address that starts with http:// or https://")
    if parts.username or parts.password:
        raise ValueError("the address holds a login. Secrets come from the environment alone")
    return url


def redis_address(url: str) -> str:
    """The client would take a database that is no number for database 0, where the queue looks empty."""
    parts = urlsplit(url)
    if not (re.match("rediss?://", url) and _has_host(parts) and re.fullmatch(r"(/[0-9]*)?", parts.path)):
        raise ValueError("expected an address like redis://HOST:6379/0, or rediss://HOST:6379/0 for TLS")
    if not all(option == "db" or option.startswith("ssl_") for option in parse_qs(parts.query)):
        raise ValueError("the address may have only the option db, and options for TLS such as ssl_ca_certs")
    return url


def postgres_address(url: str) -> str:
    if not url.startswith(("postgresql://", "postgres://")):
        raise ValueError("expected an address like postgresql://HOST:5432/DATABASE")
    return url


def sqs_address(url: str) -> str:
    if not urlsplit(web_address(url)).path.strip("/"):
        raise ValueError("expected a queue's address, like https://sqs.REGION.amazonaws.com/ACCOUNT/NAME")
    return url


def _has_host(parts: SplitResult) -> bool:
    try:
        return bool(parts.hostname) and parts.port != 0
    except ValueError:
        raise ValueError("the address's port must be a number from 1 to 65535") from None


def ip_address(text: str) -> str:
    try:
        return (
            "127.0.0.1"
            if text == "localhost"
            else str(ipaddress.ip_address(text.strip(" []").partition("%")[0]))
        )
    except ValueError:
        raise ValueError('expected an address of this machine, such as "127.0.0.1" or "0.0.0.0"') from None


def _beside_the_file(path: Path, info: ValidationInfo) -> Path:
    folder: Path = (info.context or {}).get("folder", Path())
    return folder / path.expanduser()


LocalPath = Annotated[Path, AfterValidator(_beside_the_file)]
