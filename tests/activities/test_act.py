"""The last checks before an action, against the simulated provider and real SSH."""

from dataclasses import replace

from activities.act import act
from fleetwarden.domain.events.transitions import permitted, settled
from fleetwarden.domain.gate.ruling import rule
from fleetwarden.domain.model.actions import Action, Call, Ground, Permit, Result
from fleetwarden.domain.model.units import MINUTE
from tests.domain import fleets

ON_AN_INSTANCE = ("start", "stop", "destroy", "restart", "cordon", "uncordon", "attach_key")


def permit_for(simulation, node, action, ground=Ground.OPERATOR, **more):
    expires_at = simulation.world.now + MINUTE
    return Permit(Action(action), node.label, expires_at, "", node.id, ground, "d", status="running", **more)


def changes(simulation):
    return [request for request in simulation.vast.requests if request.method != "GET"]


async def test_a_sound_permit_is_carried_out(simulation, services, node):
    outcome = await act(services, Action.DESTROY, permit_for(simulation, node, "destroy"))
    assert (outcome.result, simulation.world.nodes) == (Result.DONE, {})


async def test_an_expired_permit_changes_nothing(simulation, services, node):
    offer = fleets.offer(next(iter(simulation.world.market.offers)))
    for action in ("launch", *ON_AN_INSTANCE):
        permit = permit_for(simulation, node, action, offer=offer, tell_source=True)
        outcome = await act(services, Action(action), replace(permit, expires_at=0.0))
        assert (outcome.result, outcome.detail) == (Result.DECLINED, "the permit has expired"), action
    assert changes(simulation) == []


async def test_the_last_look_spares_an_instance_that_works(simulation, services, node):
    assert node.held
    for action, ground, judged, why in (
        ("destroy", Ground.FAILED, {"phase": "registered"}, "progress"),
        ("restart", Ground.REPAIR, {"phase": "running"}, "progress"),
        ("stop", Ground.SURPLUS, {"phase": "running", "must_be_idle": True}, "taken on work"),
    ):
        outcome = await act(services, Action(action), permit_for(simulation, node, action, ground, **judged))
        assert outcome.result is Result.DECLINED and why in outcome.detail
    assert changes(simulation) == []


async def test_our_own_expired_permits_use_up_no_starts_or_restarts(services):
    state = fleets.fleet(fleets.stopped(1), fleets.serving(2, fleets.CRASHING))
    for call in [Call(Action.START, 1), Call(Action.RESTART, 2)] * 3:
        permit = rule(state, call, fleets.policy()).permit
        assert permit, fleets.answer(state, call.action, call.target)
        outcome = await act(services, call.action, permit)
        assert "expired" in outcome.detail
        state = settled(permitted(state, permit), permit, outcome)
    assert state.launch_times == ()


async def test_the_last_look_is_told_the_phase_that_was_judged(simulation, services, node, looks):
    await act(
        services, Action.DESTROY, permit_for(simulation, node, "destroy", Ground.FAILED, phase="running")
    )
    assert looks == [(node.id, "running")]
