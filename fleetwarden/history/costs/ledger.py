"""The one sum of what the fleet spent, by round and by instance. Every view of past money reads it."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from fleetwarden.domain.model.actions import Action, Ground, Result
from fleetwarden.domain.model.billing import WHOLE_FLEET, Billing, InstanceTerms, Purpose
from fleetwarden.domain.model.messages import Step
from fleetwarden.domain.model.units import HOUR, MINUTE
from fleetwarden.history.costs.statements import Statement
from fleetwarden.history.store.rounds import took_effect

LAUNCH_TAKES = 30 * MINUTE  # at most, from its round's observation to the provider's record of it
FAILURES = (Ground.FAILED, Ground.UNREACHABLE)
BILLING_CHANGES = (Action.LAUNCH, Action.START, Action.STOP, Action.DESTROY)


@dataclass(slots=True)
class Posting:
    """What was booked from one round's observation to the next."""

    statement: Statement
    seconds: float = 0.0  # for which the round's figures held
    gap: float = 0.0  # the seconds from then until the next round
    rent: float = 0.0
    fees: float = 0.0  # for downloads
    elsewhere: float = 0.0  # the dollars that the credit did not pay
    jobs: int = 0  # by the hosts' own counts

    @property
    def dollars(self) -> float:
        return self.rent + self.fees

    @property
    def watched(self) -> float:
        """The seconds for which the provider's listing is known."""
        return self.seconds if self.statement.listed_figures else 0.0


@dataclass(slots=True)
class InstanceAccount:
    terms: InstanceTerms | None = None
    dollars: dict[Purpose, float] = field(default_factory=lambda: defaultdict(float))
    seconds: float = 0.0
    jobs: int | None = None  # by the host's own count
    completed: int | None = None  # the host's counter at the last look
    has_failed: bool = False  # when it was last seen
    gone: bool = False


class _Meter(NamedTuple):
    purpose: Purpose
    per_hour: float
    since: float


class Ledger:
    def __init__(self, statements: Sequence[Statement]) -> None:
        """Takes at least one statement, oldest first."""
        self.entries: list[Posting] = []
        self.accounts: dict[int, InstanceAccount] = defaultdict(InstanceAccount)
        self._began_at = statements[0].at
        self._elsewhere = {id for each in statements if each.billing for id in each.billing.elsewhere}
        self._meters: dict[int, _Meter] = {}
        self._unpriced: dict[int, float] = {}  # launches, by instance, with their time
        self._in_doubt: list[tuple[float, float]] = []  # launches without a reply: time and fee
        for statement in statements:
            changes = [s for s in statement.steps if s.action in BILLING_CHANGES and took_effect(s)]
            if statement.billing:
                self._note_terms(statement.billing, statement.at)
                self._count_jobs(statement.billing)
            if self.entries:
                self._close(self.entries[-1], statement, changes)
            self.entries.append(Posting(statement))
            for step in changes:
                self._change(step, max(step.at, statement.at))
            if statement.billing:
                self._set_meters(statement.billing, statement.at)

    @property
    def per_hour(self) -> float:
        """At the last round."""
        return sum(meter.per_hour for meter in self._meters.values())

    def _note_terms(self, billing: Billing, now: float) -> None:
        """Also starts the meter of a launch whose price or instance was not known in its own round."""
        for id, terms in billing.terms.items():
            is_new = id not in self.accounts
            self.accounts[id].terms = terms
            if id in self._unpriced:
                self._meters[id] = _Meter(Purpose.STARTING, terms.price_per_hour, self._unpriced.pop(id))
            elif is_new and terms.launched_at is not None and self._began_at <= terms.launched_at < now:
                self._meters[id] = _Meter(Purpose.STARTING, terms.price_per_hour, terms.launched_at)
                self._book_fee(id, self._fee_in_doubt(terms.launched_at))

    def _fee_in_doubt(self, launched_at: float) -> float:
        near = [each for each in self._in_doubt if abs(each[0] - launched_at) <= LAUNCH_TAKES]
        if not near:
            return 0.0
        nearest = min(near, key=lambda each: abs(each[0] - launched_at))
        self._in_doubt.remove(nearest)
        return nearest[1]

    def _count_jobs(self, billing: Billing) -> None:
        """A counter that has fallen belongs to a new daemon, or to a log that has lost its beginning."""
        for charges in billing.charges.values():
            for id, (_, completed) in charges.items():
                if completed is None:
                    continue
                account = self.accounts[id]
                account.jobs = account.jobs or 0
                if account.completed is not None and completed > account.completed:
                    account.jobs += completed - account.completed
                    self.entries[-1].jobs += completed - account.completed
                account.completed = completed

    def _close(self, entry: Posting, following: Statement, changes: Sequence[Step]) -> None:
        """Runs every meter up to the following round's observation."""
        held_until = entry.statement.holds_until(following.at)
        entry.seconds, entry.gap = held_until - entry.statement.at, max(0.0, following.at - held_until)
        if entry.gap:
            self._cross_gap(held_until, following, changes)
        for id in self._meters:
            self._run(id, following.at)

    def _cross_gap(self, start: float, following: Statement, changes: Sequence[Step]) -> None:
        """An instance that is still there went on billing. When the others went, nobody knows."""
        still_there = {step.instance_id for step in changes}
        for charges in following.billing.charges.values() if following.billing else [self._meters]:
            still_there.update(charges)
        for id in self._meters:
            self._run(id, start)
            meter = self._meters[id]
            if id not in still_there or id == WHOLE_FLEET:
                self._meters[id] = meter._replace(per_hour=0.0, since=following.at)
            elif meter.purpose is not Purpose.STOPPED:
                self._meters[id] = meter._replace(purpose=Purpose.UNKNOWN)

    def _change(self, step: Step, at: float) -> None:
        id = step.instance_id
        if step.action is Action.LAUNCH and id is None:
            self._in_doubt.append((at, step.fee))
        elif id is None:
            return
        elif step.action is Action.LAUNCH:
            self._book_fee(id, step.fee)
            self._unpriced[id] = at
        elif id in self._meters:
            self._run(id, at)
            self.accounts[id].has_failed |= step.ground in FAILURES
            if step.action is Action.DESTROY and step.result == Result.DONE:
                del self._meters[id]
                self.accounts[id].gone = True

    def _set_meters(self, billing: Billing, now: float) -> None:
        meters = {}
        for purpose, charges in billing.charges.items():
            for id, charge in charges.items():
                old, account = self._meters.get(id), self.accounts[id]
                since = self._unpriced.pop(id, old.since if old else now)
                meters[id] = _Meter(purpose, charge.per_hour, since)
                account.gone = False
                if purpose not in (Purpose.STOPPED, Purpose.UNKNOWN):
                    account.has_failed = purpose is Purpose.FAILED
        for id in self._meters.keys() - meters.keys():
            self.accounts[id].gone = True
        self._meters = meters

    def _run(self, id: int, until: float) -> None:
        purpose, per_hour, since = self._meters[id]
        if until > since:
            account, rent = self.accounts[id], per_hour * (until - since) / HOUR
            account.dollars[purpose] += rent
            account.seconds += until - since
            self.entries[-1].rent += rent
            self.entries[-1].elsewhere += rent if id in self._elsewhere else 0.0
            self._meters[id] = _Meter(purpose, per_hour, until)

    def _book_fee(self, id: int, fee: float) -> None:
        self.accounts[id].dollars[Purpose.DOWNLOADS] += fee
        self.entries[-1].fees += fee
        self.entries[-1].elsewhere += fee if id in self._elsewhere else 0.0
