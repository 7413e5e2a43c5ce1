"""Histories that once broke a promise, and resist being told. They hold while the draw stays as it is."""

import pytest

from tests.promises.rig import play
from tests.promises.story import draw, draw_for_one_controller, draw_for_one_provider, draw_with_profiles

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("seed", [256, 296, 303, 338, 2219, 2581, 30091, 30519, 51023, 60044, 70521, 70664])
def test_the_promises_hold_in_drawn_histories_that_once_broke_them(seed):
    assert play(draw_for_one_controller(seed)) is None


@pytest.mark.parametrize(
    "seed", [100035, 101015, 101271, 102376, 106088, 106479, 114054, 114074, 119161, 123273, 123564, 123599]
)
def test_the_same_where_controllers_come_and_go(seed):
    assert play(draw_with_profiles(seed)) is None


@pytest.mark.parametrize(
    "seed",
    [
        *(399, 126277, 130070, 138293, 142038, 150134, 153012, 155074, 156324, 157243, 158555),
        *(161141, 162237, 162765, 162840, 170295, 170482, 175324, 177159, 179800, 201295, 202724),
    ],
)
def test_the_same_with_a_plain_command_or_a_bare_queue(seed):
    assert play(draw_for_one_provider(seed)) is None


@pytest.mark.parametrize(
    "seed",
    [
        186324,
        187354,
        188607,
        189218,
        189235,
        190318,
        191045,
        192084,
        211656,
        221598,
        4000244004,
        4000726000,
        4001472001,
        4002628000,
        5000082002,
    ],
)
def test_the_same_with_one_provider_or_two(seed):
    assert play(draw(seed)) is None
