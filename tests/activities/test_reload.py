from contextlib import aclosing
from dataclasses import replace

import pytest
import tomlkit

from activities.reload import Reloader, Source
from activities.services import Services
from fleetwarden.config.comparison import revealed
from fleetwarden.config.environment import load_secrets
from fleetwarden.config.settings import load_fleet_settings, load_settings
from fleetwarden.errors import InputError
from fleetwarden.operations.drift import compare, image_lines, worker_lines
from fleetwarden.sim.servers import API_KEY


class Site:
    def __init__(self, simulation, folder):
        self.file, self.script = folder / "fleetwarden.toml", folder / "start.sh"
        self._config = simulation.config
        self.script.write_text("#!/bin/sh\necho one\n")
        self.write()
        settings = load_settings(self.file)
        self.services = Services(settings, load_secrets(settings), simulation.clock)
        self.reloader = Reloader(self.services, Source(self.file))

    def write(self, **sections):
        base = self._config | {
            "workload": self._config["workload"] | {"onstart": "start.sh"},
            "demand": {"source": "fixed", "min_instances": 1},
        }
        merged = {name: base.get(name, {}) | sections.get(name, {}) for name in {**base, **sections}}
        self.file.write_text(tomlkit.dumps(merged))

    @property
    def policy(self):
        return self.services.in_force({}).policy

    @property
    def lines(self):
        return " ".join(worker_lines(self.reloader.report({}), self.file))


@pytest.fixture
async def site(simulation, tmp_path, monkeypatch):
    monkeypatch.setenv("VAST_API_KEY", API_KEY)
    site = Site(simulation, tmp_path)
    async with aclosing(site.services):
        yield site


async def test_an_edit_shows_as_a_difference_until_it_is_taken_up(site):
    offers, before = site.services.offers, site.policy
    site.write(limits={"max_instances": 7})
    assert "limits.max_instances is 20, and the file says 7" in site.lines
    reloaded = await site.reloader.reload()
    assert (reloaded.changed, reloaded.launches_differ) == (("limits.max_instances",), False)
    assert (site.policy.limits.max_instances, site.lines) == (7, "")
    assert site.services.offers is offers, "it holds the search quota"

    site.script.write_text("#!/bin/sh\necho two\n")
    assert "the content of workload.onstart differs" in site.lines
    assert (await site.reloader.reload()).launches_differ
    assert site.policy.launch_digest != before.launch_digest


async def test_new_clients_work_after_the_old_ones_are_closed(site):
    old = site.services.accounts[0].client
    site.write(vast={"search_limit": 3})
    await site.reloader.reload()
    await site.services.close_replaced()
    assert site.services.accounts[0].client is not old
    assert len(await site.services.offers.offers(0)) == 3


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        ({"safety": {"max_restart": 1}}, "Did you mean"),
        ({"workload": {"onstart": "absent.sh"}}, "absent.sh"),
        ({"workload": {"secret_env": ["NOT_SET_ANYWHERE"]}}, "NOT_SET_ANYWHERE"),
        ({"ssh": {"key_file": "absent"}}, "absent"),
        ({"fleet": {"name": "another"}}, "fleet.name cannot change"),
        ({"fleet": {"dry_run": True}}, "fleet.dry_run cannot change"),
        ({"vast": {"url": "http://127.0.0.1:1"}}, "vast.url cannot change"),
    ],
)
async def test_a_bad_file_is_refused_whole(site, edit, cause):
    before = dict(vars(site.services))
    site.write(limits={"max_instances": 7}, **edit)
    assert cause in (await site.reloader.reload()).refusal
    assert vars(site.services) == before and site.policy.limits.max_instances == 20
    assert cause in site.lines


async def test_a_secret_stays_redacted_when_the_file_no_longer_names_it(site, monkeypatch):
    monkeypatch.setenv("LICENCE", "open-sesame-4711")
    for names in (["LICENCE"], []):
        site.write(workload={"secret_env": names})
        await site.reloader.reload()
        assert site.services.redact("open-sesame-4711") == "[redacted]"


async def test_values_that_may_hold_a_token_do_not_leave_the_worker(site):
    hook = {"heartbeat_url": "http://127.0.0.1:1/ping/abracadabra"}
    site.write(alerts=hook, workload={"env": {"WORD": "abracadabra"}})
    reloaded = await site.reloader.reload()
    site.write(alerts=hook, workload={"env": {"WORD": "another"}})
    report = site.reloader.report({"limits.max_instances": "3"})
    assert "abracadabra" not in repr((report, reloaded))
    comparison = compare(report, site.file)
    assert [each.key for each in comparison.differences] == ["workload.env.WORD"]
    printed = revealed(report.in_force, comparison.file)
    assert printed["alerts"]["heartbeat_url"] == hook["heartbeat_url"]
    assert printed["workload"]["env"]["WORD"].startswith("hidden:")
    assert printed["limits"]["max_instances"] == 3


async def test_status_names_the_images_and_the_one_in_force(site):
    wanted = site.services.settings.workload.image
    report = replace(site.reloader.report({}), images={1: "old:1", 2: wanted, 3: "old:1"})
    assert image_lines(report, [1, 2, 3]) == ["Image old:1: 1, 3", f"Image {wanted} (in force): 2"]
    assert image_lines(report, [1])[1] == f"Image {wanted} is in force, and no instance has it yet."


def test_a_syntax_error_elsewhere_does_not_hide_the_fleet_and_its_name_is_never_guessed(tmp_path):
    file = tmp_path / "fleetwarden.toml"
    file.write_text('[limits]\nmax_instances = = 3\n[fleet]\nname = "mine"\n[safety\n')
    assert load_fleet_settings(file).name == "mine"
    file.write_text('[limits]\nmax_instances = = 3\n[fleet]\nround_interval = "1m"\n')
    with pytest.raises(InputError, match="not valid TOML"):
        load_fleet_settings(file)


async def test_a_provider_cannot_be_dropped_while_it_has_instances(site, simulation, monkeypatch):
    monkeypatch.setenv("RUNPOD_API_KEY", API_KEY)
    simulation.world.rent(next(iter(simulation.world.market.offers)), "fleetwarden:provers:a")
    await site.services.roster.take()
    site.write(fleet={"providers": ["runpod"]})
    assert "must keep vast" in (await site.reloader.reload()).refusal
