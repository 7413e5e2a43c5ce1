"""A rough model of the planner, to see how many of the last days' jobs a reserve would have left late."""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

from fleetwarden.domain.model.forecast import BIN
from fleetwarden.domain.model.units import HOUR
from fleetwarden.domain.planner.demand.sizing import HEADROOM, catch_up, is_tight, lasting_rate

START_CHANCE = 0.7  # that a start within a day or so finds the GPU free
SURE = 0.9  # of a running reserve; the rest is failing or being replaced


class Means(NamedTuple):
    """What the fleet can do about a burst. Capacity is in jobs an hour."""

    rate: float  # of one instance
    price: float  # of one instance, an hour
    disk_price: float  # of a stopped one
    most: float  # the capacity that the limits allow
    launches_per_hour: float
    lead: float  # from a launch to service
    resume: float  # from a start to service
    hold: float  # how long idle capacity keeps running
    keeps_disk: bool = True  # or a stopped instance is no reserve


class Replay:
    """Its unit of time is the BIN, so capacity is in jobs a bin."""

    def __init__(self, arrivals: Sequence[float], wait: float, means: Means) -> None:
        self._means, self._wait = means, wait / BIN
        self._arrivals = [*arrivals, *[0.0] * (int(self._wait) + 1)]  # on until the last job is due
        self._so_far = list(accumulate(self._arrivals))
        self._followed = [0.0] * len(self._arrivals)
        if is_tight(wait, means.lead):
            self._followed = [
                HEADROOM * lasting_rate(arrivals, n + 1) * BIN / HOUR for n in range(len(self._arrivals))
            ]

    def late_share(self, floors: Sequence[float], standby: float) -> float:
        """With `floors` running in each bin whatever the demand, and `standby` more kept stopped."""
        started = self._started([SURE * floor * BIN / HOUR for floor in floors], standby * BIN / HOUR)
        # A bin's jobs may have come all at once, and not over its whole length as they are served here.
        whole, part = divmod(max(self._wait - 0.5, 0.0), 1)
        due = zip(
            self._arrivals, self._so_far, started[int(whole) :], started[int(whole) + 1 :], strict=False
        )
        late = [
            min(jobs, max(0.0, so_far - before - part * (after - before)))
            for jobs, so_far, before, after in due
            if so_far > before
        ]
        return sum(late) / self._so_far[-1]

    def _started(self, floors: list[float], standby: float) -> list[float]:
        """The jobs started by the end of each bin. It imitates `sizing`, `growth` and `release`."""
        means, so_far = self._means, self._so_far
        resume, lead = max(1, round(means.resume / BIN)), max(1, round(means.lead / BIN))
        most, ramp = means.most * BIN / HOUR, means.launches_per_hour * means.rate * (BIN / HOUR) ** 2
        released, soonest = min(BIN / means.hold, 1.0), lead + catch_up(self._wait * BIN, means.lead) / BIN
        latest, wake_for = max(self._wait - 2, soonest), max(self._wait - 1, resume + 1)
        slack = int(latest - soonest)
        floors = floors + floors[-1:] * (len(so_far) - len(floors))
        comes = [0.0] * (len(so_far) + max(lead, resume) + 1)
        running, stopped, coming, total, started = floors[0], standby, 0.0, 0.0, []
        for n, (arrived, floor, followed) in enumerate(zip(so_far, floors, self._followed, strict=True)):
            running += comes[n]
            coming -= comes[n]
            total = min(arrived, total + running)
            started.append(total)
            queue, wanted = arrived - total, max(floor, followed)
            to_launch = to_wake = wanted - running - coming
            if queue > 0:  # add what starts the oldest jobs, and then all of them, in time
                urgent = so_far[max(n - slack, 0)] - total
                for_urgent = (urgent - running * soonest) / (soonest - lead)
                for_all = (queue - running * latest) / (latest - lead)
                to_launch = max(to_launch, for_urgent - coming, for_all - coming)
                to_wake = max(to_launch, (queue - running * wake_for) / (wake_for - resume))
            if to_wake > 0:  # start stopped instances first, and launch the rest
                room = max(most - running - coming, 0.0)
                woken = min(to_wake, stopped, room)
                launched = max(0.0, min(min(to_launch, room) - woken, ramp))
                comes[n + resume + 1] += START_CHANCE * woken
                comes[n + lead + 1] += launched
                coming += START_CHANCE * woken + launched
                stopped -= woken
            elif queue <= 0:  # stop idle capacity, and slowly refill the stopped reserve
                idle = released * max(running - max(wanted, arrived - so_far[max(n - 1, 0)]), 0.0)
                running -= idle
                stopped += idle + (floor + standby - running - idle - stopped - coming) / (2 * lead)
                stopped = max(min(stopped, 2 * standby), 0.0)
        return started
