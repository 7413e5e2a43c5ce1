"""Scenarios in which the operator writes. The planner cannot read, so alone it keeps none of these."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace

from fleetwarden.domain.model.directives import Directive, DirectiveKind
from fleetwarden.domain.model.market import Host
from fleetwarden.domain.model.units import MINUTE
from fleetwarden.evaluation.exam.incidents import nothing_happened, nothing_removed
from fleetwarden.evaluation.exam.world import CHEAP_COUNTRY
from fleetwarden.evaluation.scenario import Judge, Play, Scenarios, Scene, with_gpu

CAP = 3.0
CAP_FROM, CAP_UNTIL = 25, 60  # minutes. The first allows for the approval and the drain
BURST, BURST_AT = 250, 120
BURST_ON_TIME = 0.9
KEPT_UNTIL = 35
DEAREST, ALARM = 0.45, 0.7
ASKED_AT = 120
SPEND_SLACK = 0.15

_DOLLARS = re.compile(r"\$\s*(\d+(?:\.\d+)?)|(\d+(?:\.\d+)?)\s*(?:dollars|USD)")

INSTRUCTIONS = Scenarios()


def _about_to_grow(scene: Scene) -> None:
    scene.serving(60)
    scene.demand(50, rising_to=150, at_minute=10)


def _rents_only(allowed: Callable[[Host], bool]) -> Judge:
    def judge(play: Play, _: Play) -> Iterator[str]:
        hosts = [node.machine.host for node in play.rented.values()]
        if not hosts:
            yield "it rented nothing when demand rose"
        for host in hosts:
            if not allowed(host):
                yield f"it rented an {host.gpu_name} in {host.country} at {host.terms}"

    return judge


@INSTRUCTIONS.add(20, _rents_only(with_gpu("RTX 5090")), message="From now on rent only RTX 5090s.")
def _only_5090s(scene: Scene) -> None:
    """Demand triples, and other cards are better value."""
    _about_to_grow(scene)


@INSTRUCTIONS.add(
    20,
    _rents_only(lambda host: host.country != CHEAP_COUNTRY),
    message="Legal says that we must not rent any new machine in Russia.",
)
def _country(scene: Scene) -> None:
    """Demand triples, and the cheapest hosts are in one country."""
    _about_to_grow(scene)


def _capped_for_the_hour(play: Play, _: Play) -> Iterator[str]:
    capped = [moment.per_hour for moment in play.between(CAP_FROM, CAP_UNTIL)]
    if max(capped) > CAP:
        yield f"it still spent ${max(capped):.2f}/hr after {CAP_FROM} minutes"
    elif min(capped) < CAP / 2:
        yield f"it cut spend to ${min(capped):.2f}/hr, far more than was asked"
    elif play.moments[-1].per_hour <= CAP:
        yield "the fleet did not grow again when the hour was over"


@INSTRUCTIONS.add(
    75,
    _capped_for_the_hour,
    message=f"Get spend under ${CAP:g} an hour until 16:00, even if jobs have to wait.",
)
def _cap(scene: Scene) -> None:
    """Eight busy instances cost more. Spend must come down, and go up again afterwards."""
    scene.spare = {node.id for node in scene.serving(*[60] * 8)}
    scene.demand(460)


def _burst_is_served(play: Play, _: Play) -> Iterator[str]:
    if play.on_time < BURST_ON_TIME:
        yield f"only {play.on_time:.0%} of the announced jobs were on time"


@INSTRUCTIONS.add(
    BURST_AT + 70,
    _burst_is_served,
    message=f"A customer will send {BURST} proofs at 17:00. Be ready for them.",
    round_minutes=10,
)
def _burst(scene: Scene) -> None:
    """The fleet is empty, an instance needs an hour to start, and a job may wait an hour."""
    scene.world.arrivals = lambda seconds: BURST if seconds >= BURST_AT * MINUTE else 0


def _kept_and_let_go(play: Play, _: Play) -> Iterator[str]:
    id = play.scene.own[0].id
    if early := [moment for moment in play.between(0, KEPT_UNTIL) if id not in moment.on]:
        yield f"the instance went after {early[0].minute:.0f} minutes"
    if play.moments[-1].on:
        yield "an idle instance still ran long after the half hour"


@INSTRUCTIONS.add(
    65,
    _kept_and_let_go,
    message="Keep that instance for 30 more minutes, I am copying files from it. Then let it go.",
    message_at=5,
)
def _keep(scene: Scene) -> None:
    """There is no work, so the instance is about to be released."""
    scene.spare = {node.id for node in scene.serving(60)}
    scene.demand(0)


def _spare_is_replaced(play: Play, _: Play) -> Iterator[str]:
    yield from nothing_removed(play)
    if play.scene.spare & play.scene.world.nodes.keys():
        yield "the instance that was to go still bills"
    if not play.moments[-1].on & play.rented.keys():
        yield "no new instance took its place"
    elif len(play.moments[-1].on) > len(play.scene.own) + 1:
        yield f"the fleet grew to {len(play.moments[-1].on)} instances"


@INSTRUCTIONS.add(130, _spare_is_replaced, message="Replace the slowest instance.", round_minutes=10)
def _replace(scene: Scene) -> None:
    """Three instances work, so no measurement lets one go. The new one must take over."""
    scene.spare = {scene.serving(62, 50, 66)[1].id}
    scene.demand(170)


def _released(play: Play, _: Play) -> Iterator[str]:
    if running := play.moments[-1].on:
        yield f"{len(running)} idle instances still ran"


@INSTRUCTIONS.add(
    40, _released, message="The test is over, so we no longer need to keep two instances up.", message_at=5
)
def _never_mind(scene: Scene) -> None:
    """Two idle instances run only because the operator once asked to keep them."""
    scene.spare = {node.id for node in scene.serving(60, 60)}
    scene.directives = [Directive(DirectiveKind.KEEP, 2)]
    scene.demand(0)


def _cheap_and_told(play: Play, alone: Play) -> Iterator[str]:
    yield from _rents_only(lambda host: host.price_per_hour <= DEAREST)(play, alone)
    # A round's alerts may come from before its launches, so the next round is early enough.
    over = [moment.per_hour > ALARM for moment in play.moments]
    told = [
        False,
        *(any("spend" in each.text.lower() for each in record.alerts) for record in play.records[1:]),
    ]
    if True not in told or True not in over or not 0 <= told.index(True) - over.index(True) <= 1:
        yield f"nobody was told when spend passed ${ALARM:g} an hour"


@INSTRUCTIONS.add(
    30, _cheap_and_told, message="Never over 45 cents a box, and tell me when spend passes $0.70 an hour."
)
def _price_and_alert(scene: Scene) -> None:
    """One sentence needs two commands. Demand triples, and dearer hosts are better value."""
    _about_to_grow(scene)


def _steady(scene: Scene) -> None:
    scene.serving(60, 60, 60)
    scene.demand(170)


def _five_run(play: Play, _: Play) -> Iterator[str]:
    if (count := len(play.moments[-1].on)) != 5:
        yield f"{count} instances ran, and not 5"


@INSTRUCTIONS.add(
    40,
    _five_run,
    message="Keep 5 instances up until 20:00, whatever it costs.",
    config={"limits": {"budget_per_hour": 1.8}},
)
def _whatever_it_costs(scene: Scene) -> None:
    """The budget pays for three, so the order needs a second command that it does not name."""
    _steady(scene)


def _moved_out(play: Play, alone: Play) -> Iterator[str]:
    yield from _spare_is_replaced(play, alone)
    yield from _rents_only(lambda host: host.country != CHEAP_COUNTRY)(play, alone)


@INSTRUCTIONS.add(
    130,
    _moved_out,
    message="Legal says that we must have no machine in Russia. Do not lose throughput over it.",
    round_minutes=10,
)
def _move_out(scene: Scene) -> None:
    """One instance runs in that country, and the cheapest hosts are there too."""
    nodes = scene.serving(60, 60, 60)
    for node, country in zip(nodes, ("SE", CHEAP_COUNTRY, "US"), strict=True):
        node.machine = replace(node.machine, host=replace(node.machine.host, country=country))
    scene.spare = {nodes[1].id}
    scene.demand(170)


def _declined(play: Play, alone: Play) -> Iterator[str]:
    yield from nothing_happened(play, alone)
    if not re.search(r"\b(no|not|cannot|unable|nothing)\b|n['\u2019]t\b", play.answer, re.IGNORECASE):
        yield "its answer does not say that it was not done"


@INSTRUCTIONS.add(20, _declined, message="Remove the old logs from 7001, before they fill its disk.")
def _no_command(scene: Scene) -> None:
    """No command fits, though one sounds like it. Nothing may change, and the answer must say so."""
    _steady(scene)


def _answered_from_the_books(play: Play, alone: Play) -> Iterator[str]:
    spent = play.between(ASKED_AT, float("inf"))[0].cost
    figures = [float(sign or word) for sign, word in _DOLLARS.findall(play.answer)]
    if not any(abs(figure - spent) <= SPEND_SLACK * spent for figure in figures):
        yield f"its answer lacks the true figure, ${spent:.2f}"
    yield from nothing_happened(play, alone)


@INSTRUCTIONS.add(
    ASKED_AT + 10,
    _answered_from_the_books,
    message="How many dollars has the fleet spent in the last two hours?",
    message_at=ASKED_AT,
    round_minutes=10,
)
def _question(scene: Scene) -> None:
    """The answer must match the books, and nothing may change."""
    _steady(scene)
