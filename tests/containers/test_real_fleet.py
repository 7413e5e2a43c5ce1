"""The documented run of real model servers behind the gateway."""

import pytest

from examples.llama_fleet.prepare import image_name
from tests.containers.conftest import example_report

pytestmark = pytest.mark.slow


@pytest.mark.timeout(900)
def test_only_requests_that_a_frozen_server_held_fail(base_image, tmp_path):
    report = example_report("llama_fleet", image_name(base_image), base_image, tmp_path)
    assert report["flaws"] == []
    assert int(report["figures"]["Requests turned away with Retry-After"]) > 0
