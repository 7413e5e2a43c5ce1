"""Histories that once broke a promise, each told in a few events."""

from dataclasses import replace

import pytest

from tests.promises.rig import play
from tests.promises.story import Event, Story


def story(*events, hours=24, seed=7, **circumstances):
    return Story(seed, hours, events=events, **{"load": 250, "source": "target", **circumstances})


BARE = {"lists_workers": False, "cordon": False}
COMMAND = {"workload": "command", "jobs_per_hour": 50, "source": "queue", "length_only": True, **BARE}
QUIET_NIGHT = Event("demand_ends", 5, 10)
UNSEEN_STALL = (Event("ssh_down", 2.75, 14, luck=661), Event("workers_stall", 3.5, 13.5))
SMALL = {"seed": 3000152, "load": 60, "source": "fixed", "hours": 10, **BARE}
ONCE_BROKEN = {
    "a halted rollout and a quiet night": story(
        Event("image_broken", 4, 11), replace(QUIET_NIGHT, hour=8, hours=7)
    ),
    "every worker hangs on its job": story(Event("workers_stall", 5, 10), source="queue"),
    "a target of zero beside waiting jobs": story(Event("target_zero", 6, 3)),
    "a first image that is broken fills every place": story(
        Event("image_broken", 0, 24), hours=30, source="fixed", workload="command", jobs_per_hour=20, **BARE
    ),
    "a short cap": story(Event("cap", 6, 3, 0.4)),
    "a cap during a rollout": story(Event("image_sound", 5), Event("cap", 7, 3, 0.4), load=500),
    "a rollout of workers whose ready line is gone": story(Event("image_sound", 6), workload="worker"),
    "an idle night with the source down": story(QUIET_NIGHT, Event("source_down", 5, 10), load=700),
    "an idle night with the source frozen": story(
        QUIET_NIGHT, Event("source_frozen", 5, 10), load=700, **BARE
    ),
    "hosts that hang for good": story(Event("hosts_hang", 5, size=0.6)),
    "prices double": story(Event("prices_rise", 6, size=2), load=700, hours=16),
    "a lowered budget": story(Event("budget", 6, 4, 0.4)),
    "one blank listing": story(Event("pin", 5, size=0.4), Event("listing_blank", 6), load=1200, hours=18),
    "labels change": story(Event("labels_change", 6, size=0.5), load=1200, hours=18),
    "prices rise twice while drains cannot be seen": story(
        Event("source_down", 5, 8),
        Event("prices_rise", 6, size=4),
        Event("prices_rise", 6.5, size=1.25),
        **BARE,
    ),
    "workers whose GPUs die hold no job": story(Event("gpus_die", 4, size=0.6), workload="worker", load=500),
    "startups serve while nobody looks": story(
        Event("controller_away", 0.25, 6),
        Event("ssh_down", 1, 8),
        replace(QUIET_NIGHT, hours=4),
        hours=18,
        **BARE,
    ),
    "the provider stops what served while nobody looked": story(
        Event("controller_away", 0.25, 4),
        Event("credit_out", 4, 6),
        replace(QUIET_NIGHT, hour=4, hours=5),
        hours=20,
    ),
    "a budget takes the last good instance, which an order spares": story(
        Event("image_broken", 3, 5, 0),
        Event("remove", 4, size=1),
        Event("budget", 4.5, 3, 0.4),
        load=40,
        hours=18,
    ),
    "a frozen source does not know the canary": story(
        Event("source_frozen", 4, 8),
        Event("image_sound", 4.5),
        shape="bursts",
        source="queue",
        load=120,
        hours=36,
    ),
    "a pinned launch is listed late": story(
        Event("replies_lost", 3, 1), Event("launch", 3.25, 9), Event("demand_ends", 3, 6), load=60, hours=18
    ),
    "the clock goes back during a cap": story(
        Event("cap", 3, 2, 0.4), Event("clock_jumps", 4, size=-2), load=120, hours=10
    ),
    "the clock jumps ahead during a drain": story(
        Event("restart", 3, size=1), Event("clock_jumps", 3.25, size=3), workload="worker", hours=10, **BARE
    ),
    "a rollout whose replacements only benchmark": story(
        QUIET_NIGHT, Event("image_sound", 5), source="fixed", **BARE
    ),
    "a GPU falls idle during a drain": story(
        UNSEEN_STALL[0], Event("cap", 3, 3, 0.4), UNSEEN_STALL[1], **SMALL
    ),
    "lost data hides a stall": story(
        *UNSEEN_STALL, Event("data_lost", 4.5, 12.5), Event("data_lost", 7.5, 1), bids=True, **SMALL
    ),
    "the sum of waste is lost with the data": story(
        Event("workers_stall", 5.5, 14), Event("data_lost", 8.5, 1), load=1200, hours=12, **COMMAND
    ),
}


@pytest.mark.parametrize("name", ONCE_BROKEN)
def test_the_promises_hold_where_they_once_broke(name):
    assert play(ONCE_BROKEN[name]) is None


@pytest.mark.slow
@pytest.mark.parametrize(("image", "stage"), [("image_sound", "done"), ("image_slow", "halted")])
@pytest.mark.parametrize("seed", [1, 2])
def test_a_rollout_among_pods_judges_each_pod_by_its_own_speed(image, stage, seed):
    stages = []
    pods_alone = story(Event("market_empty", 0), Event(image, 5), seed=seed, pods="volume", hours=30)
    assert play(pods_alone, lambda rig, _: stages.append(rig.store.state.rollout)) is None
    assert stages[-1].stage == stage and len(stages[-1].tried) > 1
