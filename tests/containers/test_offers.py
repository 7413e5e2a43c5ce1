import time
from pathlib import Path

import pytest

from fleetwarden.config.settings import VastSettings
from fleetwarden.domain.model.requirements import HostRequirements
from fleetwarden.profiles import built_in_names, load_profile
from fleetwarden.providers.vast.search import search_body, usable_offers
from fleetwarden.sim.containers.account import ContainerAccount
from fleetwarden.sim.containers.engine import Engine
from fleetwarden.sim.containers.market import ON_OFFER, world_for
from fleetwarden.sim.containers.runs import SimulatorRun
from fleetwarden.sim.containers.site import Containers
from fleetwarden.sim.vast.queries import Refused

pytestmark = pytest.mark.slow

GREEDY = HostRequirements(
    disk_gb=4000,
    ram_gb=2000.5,
    gpu_ram_gb=141,
    num_gpus=8,
    cpu_cores=192.5,
    cuda=14.1,
    compute_cap=1300,
    download_mbps=20000,
    reliability=1,
    contract="365d",
    gpu_names=("H200_NVL", "B200"),
)


def account_for(needs):
    return ContainerAccount(
        world_for(needs, time.time()), needs, Containers(Engine("none"), SimulatorRun(Path("run")), (), print)
    )


@pytest.mark.parametrize("needs", [GREEDY, *(load_profile(name).host for name in built_in_names())])
def test_every_offer_suits_the_profile(needs):
    rows = account_for(needs).search(search_body(needs, VastSettings()))["offers"]
    assert len(usable_offers(rows, needs, VastSettings())) == ON_OFFER


@pytest.mark.parametrize("env", [{"A": "b\nHOME"}, {"A*": "b"}, {"-v /:/host": "1"}])
def test_env_holds_only_variables_and_ports(env):
    account = account_for(HostRequirements())
    with pytest.raises(Refused):
        account.create(account.search({})["offers"][0]["id"], {"image": "ubuntu", "env": env})
    assert not account.launches
