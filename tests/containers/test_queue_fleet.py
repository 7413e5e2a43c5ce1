"""The short form of the run with Celery workers, and proof that its books can object."""

import pytest

from examples.queue_fleet.__main__ import image_name
from examples.queue_fleet.queues import Job, flaws_in
from tests.containers.conftest import short_run


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_celery_workers_go_from_zero_to_three_and_back_and_lose_no_job(base_image, tmp_path):
    assert short_run("queue_fleet", image_name(base_image, "first"), base_image, tmp_path)["flaws"] == []


def test_the_books_excuse_one_job_of_the_frozen_worker_and_no_other():
    sound = {1: Job([7], [7]), 2: Job([8], [])}
    assert flaws_in(sound, frozen=8) == []
    for flawed in (Job([7], []), Job([7, 7], [7, 7]), Job([8], []), Job([], [])):
        assert [flaw[:5] for flaw in flaws_in(sound | {3: flawed}, frozen=8)] == ["Job 3"]
