"""Plays one seed, and shrinks what fails."""

import gc
import traceback
from dataclasses import replace

from tests.promises.rig import play
from tests.promises.story import Story, draw


def shrunk(story, violation):
    """The fewest events, and the plainest circumstances, that still break the same promise."""
    plain = Story(story.seed)
    while True:
        fewer = [
            replace(story, events=tuple(e for e in story.events if e is not event)) for event in story.events
        ]
        plainer = [
            replace(story, **{name: getattr(plain, name)})
            for name in ("decider", "bids", "workload", "shape", "length_only", "pods")
        ]
        for candidate in [each for each in (*fewer, *plainer) if each != story]:
            if (again := play(candidate)) and again.promise == violation.promise:
                story, violation = candidate, again
                break
        else:
            return story, violation


def search(seed, shrink):
    story = draw(seed)
    try:
        violation = play(story)
    except Exception:  # a round that breaks off keeps no promise
        return f"{story}\n  => {traceback.format_exc()}"
    if violation is None:
        return None
    if shrink:
        story, violation = shrunk(story, violation)
    return f"{story}\n  => {violation}\n  {story!r}\n"


def collect_rarely():
    """Rounds make many objects, and no cycles."""
    gc.set_threshold(100_000)
