"""The end of a round: logs, alerts and the heartbeat."""

import asyncio
from collections.abc import Mapping

import structlog
from temporalio import activity

from activities.services import Services
from fleetwarden.domain.messages import RoundRecord
from fleetwarden.domain.story import step_line

log = structlog.get_logger()


class Announcer:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._problems: Mapping[str, str] = {}

    @activity.defn
    async def announce(self, record: RoundRecord) -> list[str]:
        """Returns the keys of the alerts that were delivered."""
        notifier = self._services.notifier
        _log(record, self._problems)
        self._problems = record.problems
        sent = await asyncio.gather(*(notifier.send(alert.text) for alert in record.alerts))
        if not all(sent):
            log.warning("An alert could not be delivered. It is tried again in the next round.")
        if record.finished and not await notifier.heartbeat():
            log.warning("The heartbeat address did not answer.")
        return [alert.key for alert, done in zip(record.alerts, sent, strict=True) if done]


def _log(record: RoundRecord, known_problems: Mapping[str, str]) -> None:
    for service, problem in record.problems.items():
        if known_problems.get(service) != problem:
            log.warning(problem, round=record.round)
    for step in record.steps:
        log.info(step_line(step), round=record.round, by=step.by)
    for alert in record.alerts:
        log.warning(alert.text, round=record.round, alert=alert.key)
    log.info(record.summary, round=record.round, decider=str(record.decider))
