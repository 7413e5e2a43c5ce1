import dataclasses

import pytest

from fleetwarden.domain.copying import replace
from fleetwarden.domain.state import FleetState


def test_a_copy_is_the_same_as_the_standard_one_and_stays_frozen():
    old = FleetState("fleet", round=3)
    new = replace(old, now=5.0)
    assert new == dataclasses.replace(old, now=5.0)
    assert (type(new), old.now) == (FleetState, 0.0)
    with pytest.raises(dataclasses.FrozenInstanceError):
        new.now = 6.0


def test_an_unknown_field_is_an_error():
    with pytest.raises(AttributeError, match="nwo"):
        replace(FleetState("fleet"), nwo=5.0)
