"""What the controller tells the gateway, and makes of its counts."""

from dataclasses import replace

import pytest

from fleetwarden.clients.provider import SshAddress
from fleetwarden.config.environment import Secrets, load_secrets
from fleetwarden.config.settings import Settings
from fleetwarden.demand.gateway import GatewayDemand, measured
from fleetwarden.demand.source import FixedDemand
from fleetwarden.domain.model.actions import Action, Ground
from fleetwarden.domain.model.demand import Traffic, Worker
from fleetwarden.domain.model.instances import Instance, Leaving, Stage
from fleetwarden.domain.model.state import FleetState
from fleetwarden.errors import InputError, Unavailable
from fleetwarden.gateway.blueprint import blueprint_of
from fleetwarden.gateway.counts import Counts, Ending
from fleetwarden.gateway.folder import Folder, Report, Route, Slice
from fleetwarden.profiles import load_profile
from fleetwarden.toml_file import validate
from tests.gateway.rig import KEY
from tests.openssh import listed

ADDRESS = (SshAddress("192.0.2.1", 22),)


def settings_with(profile="vllm", workload=(), **sections):
    data = {"workload": {"image": "x", "profile": profile, **dict(workload)}, "gateway": {}} | sections
    return validate(Settings, data, "the file")


def demand_of(*, serving=0, reached=None, in_hand=0.0, arrivals=0, turned_away=0, rate=1000.0, **chosen):
    """Ten minutes of this traffic."""
    settings = settings_with(**chosen)
    routes = {id: Route(ADDRESS, "pin", rate, True) for id in range(serving)}
    workers = {id: Worker() for id in range(serving if reached is None else reached)}
    slices = (Slice(0.0, arrivals, arrivals - turned_away, turned_away, in_hand * 600),)
    report = Report(600.0, "", False, workers, {}, 0, slices, Traffic("", 0, 0, 0, 0, None, None))
    return measured(report, routes, settings, load_profile(settings.workload.profile))


@pytest.mark.parametrize(
    ("traffic", "least", "most"),
    [
        ({"serving": 3}, 0, 0),
        ({"arrivals": 1, "turned_away": 1}, 1, 3600),  # one instance of the profile's, however many knock
        ({"arrivals": 9999, "turned_away": 9999}, 1, 3600),
        ({"serving": 3, "arrivals": 1}, 1, 1000),
        ({"serving": 3, "arrivals": 500, "in_hand": 40}, 2500, 2500),
        ({"serving": 3, "arrivals": 500, "in_hand": 10, "profile": "llamacpp"}, 2500, 2500),
        ({"serving": 3, "arrivals": 500, "in_hand": 4000}, 6000, 6000),  # it doubles at most
        ({"serving": 3, "reached": 0, "arrivals": 500, "turned_away": 500}, 2001, 3000),
        ({"arrivals": 500, "turned_away": 500, "workload": {"jobs_per_hour": 1000}}, 3000, 3000),
    ],
)
def test_the_target(traffic, least, most):
    assert least <= demand_of(**traffic).target_per_hour <= most


def test_requests_are_not_counted_as_tokens():
    assert demand_of(serving=1, arrivals=100).throughput_1h == 100
    assert demand_of(serving=1, arrivals=100, profile="llamacpp").throughput_15m == 0


def test_counts_cover_one_hour():
    counts = Counts(0.0)
    for second in range(0, 7200, 5):
        counts.pass_time(second, 2)
        counts.add(Ending(1, 200, abandoned=False, broken=False, retries=0, first_byte=0.5))
    assert counts.successes(1) == pytest.approx(720, abs=2) and counts.traffic("", 0).latency_median == 0.5
    assert sum(each.request_seconds for each in counts.slices()) == pytest.approx(7200, abs=30)
    counts.pass_time(100.0, 0)  # the clock was set back
    assert counts.successes(1) == 0


async def test_the_list_keeps_what_is_leaving_and_outlasts_an_unknown_listing(home):
    gateway = GatewayDemand(settings_with(), load_profile("vllm"), FixedDemand(0))

    def instance(id, stage=Stage.SERVING, **more):
        return Instance(listed(instance_id=id).rental, stage, 0.0, **{"host_key": "pin"} | more)

    instances = [
        instance(1),
        instance(2, leaving=Leaving(Action.STOP, Ground.SURPLUS, 0.0)),
        instance(3, Stage.STARTING),
        instance(4, Stage.STOPPED),
        instance(5, host_key=None),
    ]
    state = FleetState("provers", instances={each.id: each for each in instances}, listing_known=True)
    gateway.route(state, dict.fromkeys(range(6), ADDRESS))
    gateway.route(state, {})  # a new controller has yet to see an address
    gateway.route(replace(state, instances={}, listing_known=False), {})
    gateway.route(replace(state, instances={}, dry_run=True), {})
    assert {id: route.accepting for id, route in Folder("provers").routes().items()} == {
        1: True,
        2: False,
        3: False,
    }
    with pytest.raises(Unavailable, match="No gateway reports"):
        await gateway.read([1])


@pytest.mark.parametrize(
    ("chosen", "said"),
    [
        ({"gateway": None, "demand": {"source": "gateway"}}, r"needs a table \[gateway\]"),
        ({"demand": {"source": "http", "url": "http://127.0.0.1:1"}}, "goes with the sources"),
        ({"workload": {"ports": [8000]}}, "opens port 8000 to the internet"),
        ({"profile": "command", "workload": {"command": "serve"}}, "Set gateway.instance_port"),
        ({"gateway": {"host": "0.0.0.0\n bind :80"}}, "expected an address"),
        ({"gateway": {"certificate": "missing.pem"}}, "cannot read missing.pem"),
        (
            {"workload": {"env": {"LLAMA_API_KEY": KEY}}},
            "would put fleetwarden's own FLEETWARDEN_GATEWAY_KEY",
        ),
    ],
)
def test_mistakes_are_named(home, chosen, said):
    with pytest.raises(InputError, match=said):
        settings = settings_with(**chosen)
        blueprint_of(settings, load_profile(settings.workload.profile), load_secrets(settings))


def test_the_server_is_found_by_its_ready_page_and_a_public_key_must_be_long():
    workload = {"command": "serve", "ready": "http://127.0.0.1:9000/up?full=1"}
    settings, short = settings_with("command", workload), Secrets(fleetwarden_gateway_key="short")
    blueprint = blueprint_of(settings, load_profile("command"), short)
    assert (blueprint.instance_port, blueprint.health_path) == (9000, "/up?full=1")
    assert settings.demand.source == "gateway"
    with pytest.raises(InputError, match="at least 16"):
        blueprint_of(settings_with(gateway={"host": "0.0.0.0"}), load_profile("vllm"), short)
