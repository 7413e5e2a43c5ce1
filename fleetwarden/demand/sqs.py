"""Demand from a queue in Amazon SQS."""

import asyncio
import re
from collections.abc import Collection
from contextlib import closing
from urllib.parse import urlsplit

from fleetwarden.clients.http import keep_from_proxy
from fleetwarden.config.environment import Secrets
from fleetwarden.demand.base import TIMEOUT, DemandSource, login, quote
from fleetwarden.domain.model.demand import Demand
from fleetwarden.errors import AccessDenied, InputError, Unavailable

try:
    import boto3
    from botocore.config import Config
    from botocore.exceptions import ClientError, NoCredentialsError
except ImportError:
    raise InputError(
        'The demand source "sqs" needs the extra fleetwarden[sqs]. Install fleetwarden again with that extra.'
    ) from None

ATTRIBUTES = (
    "ApproximateNumberOfMessages",
    "ApproximateNumberOfMessagesNotVisible",
    "ApproximateNumberOfMessagesDelayed",
    "MessageRetentionPeriod",
)
_REGION = re.compile(r"\b[a-z]{2,4}(-[a-z]+)+-\d+(?=\.(queue\.|vpce\.)?(amazonaws\.|api\.aws))")
_WAY_IN = (
    "Set FLEETWARDEN_DEMAND_LOGIN to KEY_ID:SECRET_KEY, or give credentials in any of AWS's usual ways. "
    "They need the right sqs:GetQueueAttributes."
)


def region_of(host: str) -> str | None:
    return region[0] if (region := _REGION.search(host)) else None


class SqsDemand(DemandSource):
    def __init__(self, url: str, secrets: Secrets) -> None:
        self._url, self._secrets = url, secrets
        self._key_id, self._key = login(secrets)
        keep_from_proxy(url)

    async def read(self, instance_ids: Collection[int]) -> Demand:
        queue = f"The SQS queue at {self._url}"
        try:
            attributes = await asyncio.wait_for(asyncio.to_thread(self._attributes), 2 * TIMEOUT)
            waiting, held, delayed, retention = (int(attributes[name]) for name in ATTRIBUTES)
        except KeyError as error:
            raise Unavailable(f"{queue} gave an answer without {error}. Check demand.url.") from None
        except Exception as error:  # on a reply that is not from SQS, boto3 fails in many ways
            words = str(error).replace(" when calling the GetQueueAttributes operation", "")
            cause = quote(words, self._secrets).rstrip(".") or "no complete answer in time"
            status = (
                error.response["ResponseMetadata"]["HTTPStatusCode"] if isinstance(error, ClientError) else 0
            )
            if status in (401, 403) or isinstance(error, NoCredentialsError):
                raise AccessDenied(f"{queue} cannot be read: {cause}. {_WAY_IN}") from None
            raise Unavailable(f"{queue} cannot be read: {cause}. Check demand.url.") from None
        return Demand(pending=waiting, running=held, arriving_soon=delayed, deadline=retention)

    def _attributes(self) -> dict[str, str]:
        parts = urlsplit(self._url)
        session = boto3.Session(self._key_id or None, self._key or None)
        client = session.client(
            "sqs",
            region_name=region_of(parts.netloc) or session.region_name or "us-east-1",
            endpoint_url=f"{parts.scheme}://{parts.netloc}",
            config=Config(connect_timeout=TIMEOUT, read_timeout=TIMEOUT, retries={"total_max_attempts": 1}),
        )
        with closing(client):
            return dict(
                client.get_queue_attributes(QueueUrl=self._url, AttributeNames=ATTRIBUTES)["Attributes"]
            )
