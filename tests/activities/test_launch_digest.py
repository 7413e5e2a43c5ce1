"""Instances are outdated by a change of settings, and by no upgrade of fleetwarden or Python."""

import zlib
from dataclasses import replace

import pytest

from activities.act import act
from activities.decide import SettingsJudge
from fleetwarden.config.settings import Settings
from fleetwarden.domain.model.actions import Action, Permit, Result
from fleetwarden.domain.model.market import label_for
from fleetwarden.domain.model.rollout import LaunchSettings
from fleetwarden.profiles import load_profile
from fleetwarden.providers.launch import launch_digests
from tests.clients.test_launch import secrets_of
from tests.domain import fleets


@pytest.fixture
def digests(tmp_path):
    def of(script="#!/bin/sh\nexec my-worker --queue jobs\n", key="ssh-ed25519 AAAA", user="root", **changes):
        (tmp_path / "own.sh").write_text(script)
        workload = {"image": "example/prover:1", "onstart": tmp_path / "own.sh", "env": {"A": "b"}} | changes
        settings = Settings.model_validate({"workload": workload, "ssh": {"user": user}})
        return launch_digests(settings, load_profile(settings.workload.profile), secrets_of(), key)

    return of


def test_the_digests_that_were_stored_under_python_3_12_and_3_13_are_known(digests):
    assert digests()[1:] == ["3a0d94", "1e71d4"]
    assert digests(ports=[8000])[1:] == ["765d44", "67c0d3"]


def test_a_file_with_neither_command_nor_profile_keeps_the_digest_of_its_release(digests):
    assert digests(onstart=None, env={})[0] == "305084"


def test_a_command_and_its_readiness_shape_an_instance_and_a_guess_does_not(digests):
    def of(**workload):
        return digests(**{"onstart": None, "command": "work", **workload})[0]

    assert of() == of(jobs_per_hour=9, gpu_memory_gb=24)
    assert len({of(), of(command="rest"), of(ready="true")}) == 3


def test_another_compressor_gives_the_same_digest(digests, monkeypatch):
    before, compress = digests(), zlib.compress
    monkeypatch.setattr(zlib, "compress", lambda data, level, wbits: compress(data, 0, wbits))
    assert digests()[0] == before[0] and digests()[1] != before[1]


def test_whatever_shapes_an_instance_changes_the_digest(digests):
    changes = {"script": "true", "key": "ssh-ed25519 BBBB", "user": "me", "image": "example/prover:2"}
    changes |= {"env": {"A": "c"}, "ports": [80], "disk_gb": 999, "connect_hook": "true"}
    every = {digests()[0], *(digests(**{name: value})[0] for name, value in changes.items())}
    assert len(every) == len(changes) + 1


@pytest.mark.parametrize("python", [1, 2])
async def test_a_stored_fleet_is_up_to_date_and_launches_more_of_the_same(simulation, services, python):
    stored = services.launch_digests[python]
    state = fleets.fleet(fleets.serving(1, settings=stored), fleets.serving(2, settings="other"))
    in_force = (await SettingsJudge(services).plan(state)).launch_settings
    assert [in_force.outdates(each) for each in state.instances.values()] == [False, True]

    emptied = replace(state, instances={}, launch_settings=in_force)
    assert services.policy_for(emptied).launch_digest == stored

    label, offer = label_for(services.settings.fleet.name, "new"), next(iter(simulation.world.market.offers))
    permit = Permit(Action.LAUNCH, label, 4e9, "", offer=fleets.offer(offer), settings=stored)
    assert (await act(services, Action.LAUNCH, replace(permit, settings="other"))).called_off
    assert (await act(services, Action.LAUNCH, permit)).result is Result.DONE


async def test_a_rollout_that_an_upgrade_of_python_caused_keeps_its_aim(services):
    _, before, after = services.launch_digests
    state = fleets.fleet(fleets.serving(1, settings=before), fleets.serving(2, settings=after))
    state = replace(state, launch_settings=LaunchSettings(after, "image"))
    assert services.policy_for(state).launch_digest == after


async def test_a_new_fleet_gets_the_digest_that_depends_on_the_settings_alone(services):
    assert services.policy_for(fleets.fleet()).launch_digest == services.launch_digests[0]
