"""Demand from a queue in Redis: a list, as Celery and RQ keep, or a stream with a consumer group."""

import asyncio
import json
from collections.abc import Collection
from datetime import datetime
from typing import Any

from redis import exceptions
from redis.asyncio import Redis

from fleetwarden.clock import Clock
from fleetwarden.config.environment import Secrets
from fleetwarden.demand.base import TIMEOUT, DemandSource, login, quote
from fleetwarden.demand.redis_stream import ConsumerGroup
from fleetwarden.domain.model.demand import Demand
from fleetwarden.errors import AccessDenied, Unavailable

# Celery keeps a list for each priority. The first separator is its default; its manual suggests the second.
PRIORITIES = [f"{separator}{priority}" for separator in ("\x06\x16", ":") for priority in range(1, 10)]
UNACKED_SAMPLE = 1000
RQ_QUEUE = "rq:queue:"


class RedisDemand(DemandSource):
    def __init__(self, url: str, queue: str, group: str | None, secrets: Secrets, clock: Clock) -> None:
        self._url, self._queue, self._secrets = url, queue, secrets
        self._user, self._password = login(secrets)
        self._group = ConsumerGroup(queue, group, clock) if group else None

    async def read(self, instance_ids: Collection[int]) -> Demand:
        server = f"Redis at {self._url}"
        try:
            async with asyncio.timeout(TIMEOUT), self._client() as redis:
                return await self._read(redis)
        except (exceptions.AuthenticationError, exceptions.NoPermissionError) as error:
            raise AccessDenied(
                f"{server} refused fleetwarden: {quote(error, self._secrets).rstrip('.')}. Check "
                "FLEETWARDEN_DEMAND_LOGIN (USER:PASSWORD or :PASSWORD), and its rights "
                "(docs/reference/demand.md)."
            ) from None
        except (exceptions.RedisError, OSError, ValueError, TypeError) as error:  # or a bad option in the url
            cause = quote(error, self._secrets).rstrip(".") or f"no complete answer within {TIMEOUT:g} s"
            raise Unavailable(
                f"{server} cannot be read: {cause}. Check demand.url, and that Redis is running."
            ) from None

    def _client(self) -> Redis:
        client: Redis = Redis.from_url(
            self._url,
            username=self._user or None,
            password=self._password or None,
            protocol=2,  # which every server speaks
            decode_responses=True,
            encoding_errors="replace",  # a job may hold any bytes
        )
        return client

    async def _read(self, redis: Any) -> Demand:
        queue, kind = self._queue, await redis.type(self._queue)
        if kind not in ("none", "stream" if self._group else "list"):
            fix = {"stream": "Set demand.group to its consumer group", "list": "Remove demand.group"}
            otherwise = "Set demand.queue to the name of a list or a stream"
            raise Unavailable(f'The key "{queue}" in Redis is a {kind}. {fix.get(kind, otherwise)}.')
        if self._group:
            return await self._group.read(redis) if kind == "stream" else Demand(found=_no_key(queue))
        if queue.startswith(RQ_QUEUE):
            return await _rq(redis, queue.removeprefix(RQ_QUEUE))
        demand = await _lists(redis, queue)
        if not (demand.pending or demand.running) and await redis.sismember("rq:queues", RQ_QUEUE + queue):
            return await _rq(redis, queue)
        return demand


def _no_key(key: str) -> str:
    return (
        f'There is no key "{key}", which counts as an empty queue. If jobs are waiting, check demand.queue.'
    )


async def _lists(redis: Any, queue: str) -> Demand:
    """A plain list, with what Celery keeps beside it."""
    keys = [queue, *(queue + priority for priority in PRIORITIES)]
    pipeline = redis.pipeline(transaction=False)
    for key in keys:
        pipeline.type(key)
    lists = [key for key, kind in zip(keys, await pipeline.execute(), strict=True) if kind == "list"]
    pending = sum([await redis.llen(key) for key in lists])
    # One hash has the tasks that workers hold, of all queues, each as [message, exchange, routing key].
    _, sample = await redis.hscan("unacked", count=UNACKED_SAMPLE)
    ours = sum(task.endswith(f"{json.dumps(queue)}]") for task in sample.values())
    running = round(await redis.hlen("unacked") * ours / len(sample)) if ours else 0
    found = f'Found the list "{queue}"' + (", with Celery's priorities." if lists != [queue] else ".")
    return Demand(pending=pending, running=running, found=found if lists else _no_key(queue))


async def _rq(redis: Any, name: str) -> Demand:
    key, (now, _) = RQ_QUEUE + name, await redis.time()
    # Only a worker moves a scheduled job to the list, so a job that is due waits for a worker too.
    due = await redis.zcount(f"rq:scheduled:{name}", "-inf", now)
    ends = [job for end in (0, -1) if (job := await redis.lindex(key, end))]  # a job may jump the queue
    stamps = [stamp for job in ends if (stamp := await redis.hget(f"rq:job:{job}", "enqueued_at"))]
    waits = [max(now - datetime.fromisoformat(stamp).timestamp(), 0.0) for stamp in stamps]
    known: dict[str, Any] = {"oldest_wait": max(waits)} if waits else {}
    exists = ends or await redis.sismember("rq:queues", key)
    return Demand(
        pending=await redis.llen(key) + due,
        running=await redis.zcount(f"rq:wip:{name}", now, "+inf"),  # a dead worker's entries have expired
        found=f'Found RQ\'s queue "{name}".' if exists else _no_key(key),
        **known,
    )
