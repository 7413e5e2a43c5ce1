"""All that a gateway is started with. It holds no key of the provider's, and only a digest of its own."""

import hashlib
import re
from dataclasses import dataclass

from yarl import URL

from fleetwarden.config.addresses import LOOPBACK, check_key_for
from fleetwarden.config.environment import Secrets
from fleetwarden.config.gateway import GatewaySettings
from fleetwarden.config.settings import Settings, SshSettings
from fleetwarden.domain.model.payloads import adapter
from fleetwarden.errors import InputError
from fleetwarden.profiles import Profile

KEY = "FLEETWARDEN_GATEWAY_KEY"
SERVER_KEYS = ("LLAMA_API_KEY", "VLLM_API_KEY")  # a server that was given one lets nobody in without it


@dataclass(frozen=True, slots=True)
class Blueprint:
    fleet: str
    settings: GatewaySettings
    ssh: SshSettings
    instance_port: int
    health_path: str
    key_digest: str
    server_key: str
    pem: str  # the certificate with its key, or nothing

    @property
    def url(self) -> str:
        scheme = "https" if self.pem else "http"
        return str(URL.build(scheme=scheme, host=self.settings.host, port=self.settings.port))

    @property
    def warnings(self) -> tuple[str, ...]:
        if self.settings.host in LOOPBACK or self.pem:
            return ()
        return ("Without gateway.certificate, the key and all requests cross the network in the clear.",)

    @property
    def digest(self) -> str:
        return hashlib.sha256(adapter(Blueprint).dump_json(self)).hexdigest()


def blueprint_of(settings: Settings, profile: Profile, secrets: Secrets) -> Blueprint:
    gateway, ready = settings.gateway, settings.workload.ready or ""
    if gateway is None:
        raise InputError(f"The file has no [gateway]. Add that line, and set {KEY}.")
    health = URL(ready) if ready.startswith("http://") else URL(profile.status.url or "").with_path("/health")
    port = gateway.instance_port or health.port
    if port is None:
        raise InputError("Set gateway.instance_port to the port on which your server listens.")
    if port in settings.workload.ports:
        raise InputError(
            f"workload.ports opens port {port} to the internet, past the gateway and its key. Take it out."
        )
    given = [secrets.passed_on[name].get_secret_value() for name in SERVER_KEYS if name in secrets.passed_on]
    return Blueprint(
        fleet=settings.fleet.name,
        settings=gateway,
        ssh=settings.ssh,
        instance_port=port,
        health_path=health.raw_path_qs if health.port == port else "/health",
        key_digest=hashlib.sha256(_key(gateway, secrets).encode()).hexdigest(),
        server_key=given[0].split(",")[0] if given else "",
        pem=_pem(gateway),
    )


def _key(gateway: GatewaySettings, secrets: Secrets) -> str:
    if secrets.fleetwarden_gateway_key is None:
        raise InputError(f"The gateway needs a key for its clients. Set {KEY} to a long random text.")
    key = secrets.fleetwarden_gateway_key.get_secret_value()
    if not re.fullmatch(r"[!-~]+", key):
        raise InputError(f"{KEY} goes into a header, so it must be ASCII text without spaces.")
    check_key_for(gateway.host, key, KEY)
    return key


def _pem(gateway: GatewaySettings) -> str:
    files = filter(None, (gateway.certificate, gateway.certificate_key))
    try:
        return "".join(f"{file.read_text('utf-8-sig', 'replace')}\n" for file in files)
    except OSError as error:
        raise InputError(f"The gateway cannot read {error.filename}: {error.strerror}.") from None
