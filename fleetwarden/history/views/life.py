"""One instance's life, from its launch or adoption to its end."""

import re
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from fleetwarden.domain.events.observations import STALE_LISTING
from fleetwarden.domain.model.actions import Action, Permit, Result
from fleetwarden.domain.model.health import Finding, Probe
from fleetwarden.domain.model.market import Host, Rental
from fleetwarden.domain.model.messages import PRESUMED, REFUSED, Author, Observation, Step
from fleetwarden.domain.views.lines import step_line
from fleetwarden.history.store.archive import Archive
from fleetwarden.history.store.rounds import (
    ROUND_ACTIVITIES,
    Deed,
    PastRound,
    round_at,
    rounds_of,
    took_effect,
)
from fleetwarden.history.store.runs import Run, Sent, decode

_NUMBERS = re.compile(r"[\d.]+")


@dataclass(frozen=True, slots=True)
class Moment:
    at: float
    # An action, or: adopted, carried, status, bid, phase, ssh, refused, pin, order, approval, gone, self_stop
    kind: str
    text: str
    round: int
    run_id: str
    step: Step | None = None
    finding: Finding | None = None
    diagnosis_run_id: str = ""
    times: int = 1  # the last of this many alike
    since: float | None = None  # the first of them


@dataclass(frozen=True, slots=True)
class Life:
    instance_id: int
    host: Host | None
    state: str  # destroyed, stopped, gone or rented
    last_seen_at: float | None
    last_seen: str
    last_run_id: str
    ending: Moment | None  # what put it in that state
    asked_by: str  # for the ending. After a drain, whoever began that
    evidence: Moment | None  # the diagnosis behind the ending, or else the last one
    moments: tuple[Moment, ...]


async def life_of(archive: Archive, instance_id: int) -> Life | None:
    """None if history does not know it. The walk ends at the run in which it began."""
    runs: list[Run] = []
    labels: set[str] = set()
    async for run in _runs_with_news(archive, instance_id, labels):
        first = run.first_state()
        labels |= _labels(run, instance_id)
        pending = any(x.instance_id == instance_id or x.label in labels for x in first.launches)
        # A destroyed instance may still be listed in the next run.
        departed = any(departure.instance_id == instance_id for departure in first.departures)
        inherited = pending or departed or instance_id in first.instances
        if labels or inherited or runs:
            runs.append(run)
            if not inherited:
                break
    return tell_life(runs[::-1], instance_id, labels)


async def _runs_with_news(archive: Archive, instance_id: int, labels: set[str]) -> AsyncIterator[Run]:
    """With the newest and the oldest that saw it, which say when it was last seen and where history begins.

    The caller adds to `labels` as it learns them.
    """
    newest_seen, passed_over = False, None
    async for each in archive.skimmed(ROUND_ACTIVITIES):
        if isinstance(each, Run):
            passed_over = None
            yield each
            continue
        saw_it = each.ended_with(instance_id) and bool(each.recap.rounds)
        if each.has_news_of(instance_id, labels) or (saw_it and not newest_seen):
            newest_seen, passed_over = newest_seen or saw_it, None
            if run := await archive.fetch(each.run_id, ROUND_ACTIVITIES):
                yield run
        elif saw_it:
            passed_over = each
    if passed_over and (run := await archive.fetch(passed_over.run_id, ROUND_ACTIVITIES)):
        yield run


def tell_life(runs: Sequence[Run], instance_id: int, labels: set[str]) -> Life | None:
    """`runs` are oldest first. A launch whose reply was lost is known by one of `labels`."""
    teller = _Teller(instance_id, labels)
    for run in runs:
        teller.read(run)
    return teller.life()


def _labels(run: Run, instance_id: int) -> set[str]:
    digits = str(instance_id).encode()
    for task in run.activities:
        if task.result is None or digits not in task.result:
            continue
        if task.name == "observe":
            if rental := _rental(decode(task.result, Observation), instance_id):
                return {rental.label}
        elif task.name == Action.LAUNCH and task.outcome().instance_id == instance_id:
            return {decode(task.input, Permit).label}
    return set()


def _rental(observation: Observation, instance_id: int) -> Rental | None:
    return next((rental for rental in observation.rentals or () if rental.id == instance_id), None)


class _Teller:
    def __init__(self, instance_id: int, labels: set[str]) -> None:
        self._id = instance_id
        self._labels = labels
        self._moments: list[Moment] = []
        self._host: Host | None = None
        self._state = "rented"
        self._ending: Moment | None = None
        self._asked_by = ""
        self._run_id = ""
        self._pinned = False
        self._outbid = False
        self._seen: dict[str, str] = {"ssh": ""}
        self._seen_at: float | None = None
        self._read_until = 0.0
        self._row: Rental | None = None

    def read(self, run: Run) -> None:
        first, rounds, self._run_id = run.first_state(), rounds_of(run), run.run_id
        known = first.instances.get(self._id)
        self._row = known.rental if known else None
        if known and not self._moments:
            self._host, self._pinned, self._outbid = known.host, known.pinned, known.outbid
            text = "Already in the fleet where history begins"
            self._moments.append(Moment(first.now, "carried", text, first.round, run.run_id))
        events = [(s.event_id, s.time, partial(self._signal, s, run, rounds)) for s in run.commands]
        for each in rounds:
            events.append((each.observe.event_id, each.observe.time, partial(self._observation, each)))
            events += [(d.task.event_id, d.task.time, partial(self._deed, d, each)) for d in each.deeds()]
        for _, time, tell in sorted(events, key=lambda event: event[0]):
            # A run that was reset shares its first events with the run before it.
            if time > self._read_until:
                tell()
        self._read_until = max([self._read_until, *(time for _, time, _ in events)])

    def life(self) -> Life | None:
        if not self._moments:
            return None
        named = self._ending.step.diagnosis_id if self._ending and self._ending.step else None
        diagnoses = [
            m for m in self._moments if m.finding and m.step and named in (None, m.step.diagnosis_id)
        ]
        return Life(
            self._id,
            self._host,
            self._state,
            self._seen_at,
            ", ".join(f"{kind} {value}" for kind, value in reversed(self._seen.items()) if value),
            self._moments[-1].run_id if self._is_over() else self._run_id,
            self._ending,
            self._asked_by if self._ending and self._ending.step else "",
            diagnoses[-1] if diagnoses else None,
            _folded(self._moments),
        )

    def _observation(self, each: PastRound) -> None:
        result = each.observe.result
        if result is None or str(self._id).encode() not in result:
            return
        observation = decode(result, Observation)
        if self._id in observation.gone and not self._is_over():
            self._gone(each)
        elif rental := self._row if self._id in observation.unchanged else _rental(observation, self._id):
            self._row = rental
            if self._is_over():
                if each.at - self._moments[-1].at <= STALE_LISTING:
                    return
                self._state, self._ending = "rented", None
                self._note(each, "adopted", "The provider lists it again")
            self._host, self._seen_at = rental.host, each.at
            if not self._moments:
                self._note(each, "adopted", f"Adopted: it bears this fleet's label, {rental.label}")
            message = f" ({rental.status_msg})" if rental.status_msg else ""
            self._change(each, "status", rental.status, f"The provider says: {rental.status}{message}")
            for step in each.self_stops():
                if step.instance_id == self._id:
                    self._self_stop(each, step)
            if rental.host.interruptible:
                self._bid(each, rental)
            if probe := observation.probes.get(self._id):
                self._probe(each, probe)

    def _self_stop(self, each: PastRound, step: Step) -> None:
        moment = self._note(each, "self_stop", step_line(step), step)
        if step.result == PRESUMED:
            self._state, self._ending, self._asked_by = "stopped", moment, step.by

    def _bid(self, each: PastRound, rental: Rental) -> None:
        if rental.holds_gpu and self._outbid:
            self._outbid = False
            self._note(each, "bid", "It has its GPU again")
        elif not (rental.holds_gpu or self._outbid or rental.wants_gpu or self._state == "stopped"):
            self._outbid = True
            self._note(each, "bid", "Outbid, or stopped by somebody else: the provider lists the two alike")

    def _is_over(self) -> bool:
        return self._state in ("destroyed", "gone")

    def _probe(self, each: PastRound, probe: Probe) -> None:
        if probe.error:
            self._change(each, "ssh", probe.error, f"SSH fails: {probe.error}")
            return
        self._change(each, "ssh", "", "SSH answers")
        self._change(each, "phase", probe.phase, f"Phase {probe.phase}{', serving' if probe.serving else ''}")

    def _gone(self, each: PastRound) -> None:
        tries = [m for m in self._moments if m.kind == Action.DESTROY and m.step and took_effect(m.step)]
        if tries:
            self._note(each, "gone", "The provider confirms that it is gone")
            self._state, self._ending = "destroyed", tries[-1]
        else:
            text = "Gone by itself: the provider no longer has it, and the fleet did not destroy it"
            self._state, self._ending = "gone", self._note(each, "gone", text)

    def _deed(self, deed: Deed, each: PastRound) -> None:
        step, permit = deed.step, deed.permit
        if permit and permit.offer and permit.label in self._labels:
            self._host = permit.offer.offer.host
        elif step.instance_id != self._id or not self._moments:
            return
        # The warden only finishes what another began.
        if step.ground and step.by != Author.WARDEN and took_effect(step):
            self._asked_by = step.by
        moment = Moment(
            self._not_earlier(deed.diagnosis.at if deed.diagnosis else each.fleet_time(deed.task.time)),
            REFUSED if step.result == REFUSED else step.action.value,
            step_line(step),
            each.number,
            each.run_id,
            step,
            deed.diagnosis.finding if deed.diagnosis else None,
            deed.task.run_id,
        )
        self._moments.append(moment)
        if step.action is Action.DESTROY and step.result == Result.DONE:
            self._state, self._ending = "destroyed", moment
        elif step.action is Action.STOP and step.result == Result.DONE:
            self._state, self._ending = "stopped", moment
        elif step.action is Action.START and took_effect(step):
            self._state, self._ending = "rented", None

    def _signal(self, signal: Sent, run: Run, rounds: Sequence[PastRound]) -> None:
        if not self._moments or self._is_over():
            return
        if order := signal.order_for(self._id):
            how = "shut the fleet down" if signal.name == "close" else f"ordered: {order.verb} it"
            how += "" if order.drain else " at once"
            kind, text = "order", f"A person {how}{', but it is pinned' if self._pinned else ''}"
        elif signal.name == "pin" and (pinned := signal.about(self._id, bool, True)) is not None:
            self._pinned = pinned
            kind, text = "pin", f"A person {'pinned' if pinned else 'unpinned'} it"
        elif signal.name == "restart" and (drain := signal.about(self._id, bool, True)) is not None:
            kind, text = "order", f"A person ordered: restart it{'' if drain else ' at once'}"
        elif signal.name == "approve" and signal.about(self._id, bool, True):
            kind, text = "approval", "A person approved its removal"
        else:
            return
        each = round_at(rounds, signal.event_id) if rounds else None
        at, number = (
            (each.fleet_time(signal.time), each.number) if each else (signal.time, run.first_state().round)
        )
        self._moments.append(Moment(self._not_earlier(at), kind, text, number, run.run_id))

    def _not_earlier(self, at: float) -> float:
        """Times come from the worker's clock and from Temporal's, and history's order is the true one."""
        return max(at, self._moments[-1].at) if self._moments else at

    def _change(self, each: PastRound, kind: str, value: str, text: str) -> None:
        if self._seen.get(kind) != value:
            self._seen[kind] = value
            self._note(each, kind, text)

    def _note(self, each: PastRound, kind: str, text: str, step: Step | None = None) -> Moment:
        self._moments.append(Moment(self._not_earlier(each.at), kind, text, each.number, each.run_id, step))
        return self._moments[-1]


def _folded(moments: Sequence[Moment]) -> tuple[Moment, ...]:
    """A night of the same diagnosis and the same refusal is one line each: the last, with a count."""
    kept: dict[int, Moment] = {}
    latest: dict[str, int] = {}
    for number, moment in enumerate(moments):
        step = moment.step
        repeats = moment.kind in ("ssh", REFUSED, Action.DIAGNOSE) or (step and step.result == Result.DRY_RUN)
        if not repeats:
            latest.clear()
        topic = f"{moment.kind} {step.action if step else moment.text}"
        if topic in latest and _gist(before := kept[latest[topic]]) == _gist(moment):
            del kept[latest[topic]]
            moment = replace(moment, times=before.times + 1, since=before.since or before.at)
        kept[number], latest[topic] = moment, number
    return tuple(kept.values())


def _gist(moment: Moment) -> str:
    finding = moment.finding
    # A model words one fault anew each time, and the moment that is kept has its latest words.
    if finding and finding.opinion:
        return f"{finding.verdict} {finding.scope} {finding.kind} {finding.opinion.ours}"
    return _NUMBERS.sub("", moment.text + (finding.dissent if finding else ""))
