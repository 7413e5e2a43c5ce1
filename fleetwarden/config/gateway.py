"""The section [gateway] of the configuration."""

from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from fleetwarden.config.addresses import LocalPath, ip_address
from fleetwarden.domain.model.policy import Amount, Count, Duration, Section
from fleetwarden.domain.model.units import HOUR, MINUTE


class GatewaySettings(Section):
    host: Annotated[str, AfterValidator(ip_address)] = Field(
        "127.0.0.1", description='The address to listen on. "0.0.0.0" lets other machines in'
    )
    port: Count = Field(
        8400, ge=1, le=65535, description="The port to listen on. Clients send FLEETWARDEN_GATEWAY_KEY"
    )
    instance_port: Count | None = Field(
        None,
        ge=1,
        le=65535,
        examples=[8000],
        description="The server's port on each instance. Unset is that of workload.ready, or the profile's",
    )
    concurrency: Amount | None = Field(
        None,
        gt=0,
        examples=[8],
        description="How many requests one instance should have in hand, on average. It sizes the fleet. "
        "Unset is 16 for vLLM, and else 4",
    )
    certificate: LocalPath | None = Field(
        None, examples=["fullchain.pem"], description="A certificate chain in PEM, with which to serve TLS"
    )
    certificate_key: LocalPath | None = Field(
        None, examples=["privkey.pem"], description="Its private key, unless that is in the same file"
    )
    wait: Duration = Field(
        5.0, ge=0.01, le=10 * MINUTE, description="How long a request waits while no instance is ready"
    )
    timeout: Duration = Field(
        10 * MINUTE, ge=1, le=24 * HOUR, description="How long an instance may be silent on a request"
    )
    max_body_mb: Count = Field(32, ge=1, le=1024, description="The size of the largest request, in MB")

    @model_validator(mode="after")
    def _has_a_certificate_for_its_key(self) -> Self:
        if self.certificate_key and not self.certificate:
            raise ValueError("certificate_key needs gateway.certificate")
        return self
