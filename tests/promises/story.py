"""What a seed draws: the fleet's circumstances, and the troubles and orders that befall it."""

import math
from dataclasses import dataclass, replace
from random import Random

HOUR = 3600.0
CALM_TAIL = 9  # hours at the end in which nothing begins, and demand is steady

# Each kind with the sizes that it may have. A size is a share of the fleet unless `events.py` says otherwise.
TROUBLES = {
    "gpus_die": (0.1, 0.3, 0.8),
    "hosts_hang": (0.1, 0.3, 0.6),
    "workers_stall": (1,),
    "provider_down": (1,),
    "listing_blank": (1,),
    "labels_change": (0.1, 0.5),
    "replies_lost": (1,),
    "market_empty": (1,),
    "credit_out": (1,),
    "prices_rise": (1.25, 2.0),
    "source_down": (1,),
    "database_down": (1,),
    "source_frozen": (1,),
    "target_zero": (1,),
    "demand_ends": (1,),
    "ssh_down": (1,),
    "image_sound": (0, 1, 1),
    "image_broken": (0, 1, 1),
    "image_slow": (1,),
    "image_unsuited": (0, 1),
    "clock_jumps": (-26, -2, 3),
    "controller_away": (1,),
    "model_misbehaves": (1,),
}
ORDERS = {
    "pause": (1,),
    "pin": (0.1, 0.4),
    "remove": (0.1, 0.4),
    "remove_now": (0.1,),
    "remove_stop": (0.1, 0.4),
    "remove_replace": (0.1, 0.4),
    "restart": (0.1, 0.4),
    "cap": (0.1, 0.4, 0.7),
    "budget": (0.4, 0.7),
    "keep": (2, 5),
    "min_instances": (1, 3),
    "expect": (300,),
    "offers": (1,),
    "ban": (0.3,),
    "launch": (0, 1),
    "adopt_pinned": (1,),
    "ack": (1,),
    "reset_breaker": (1,),
    "abort_rollout": (1,),
}
# These are drawn apart from the rest, so that a seed's other events stay as they are.
OF_CONTROLLERS = ("controller_away", "data_lost", "second_controller")
OF_PROVIDERS = ("vast_down", "vast_down", "runpod_down", "credit_out", "runpod_credit_out", "stock_lies")
GUESSES = (20, 50, 50, 50, 120)  # of a command's jobs an hour
LENGTHS = (0.5, 1, 3, 3, 8, 14, 14, 24, math.inf)  # hours


@dataclass(frozen=True)
class Event:
    kind: str
    hour: float
    hours: float = math.inf
    size: float = 1
    luck: int = 0  # picks the instances that it hits

    def __str__(self):
        length = "for good" if self.hours == math.inf else f"for {self.hours:g} h"
        return f"hour {self.hour:5.2f}  {self.kind} (size {self.size:g}) {length}"


@dataclass(frozen=True)
class Story:
    seed: int  # of the market and the machines
    hours: int = 48
    shape: str = "steady"
    load: float = 300  # jobs an hour, at the shape's height
    source: str = "queue"  # or "fixed", or "target"
    lists_workers: bool = True
    cordon: bool = True
    decider: str = "planner"  # or "obedient", "hostile" or "failing"
    bids: bool = False
    workload: str = "prover"  # or "worker", which has no status page and no phase file, or "command"
    events: tuple[Event, ...] = ()
    length_only: bool = False  # the queue gives no throughput, no wait and no workers
    jobs_per_hour: float | None = None  # the settings' guess. Machines do 52 on average
    pods: str = ""  # the fleet also rents from a second provider: pods with a "volume", or "bare" ones
    pod_prices: float = 0.7  # times their usual ones, at which few would be rented

    def __str__(self):
        source = self.source + " that lists workers" * self.lists_workers + " and cordons" * self.cordon
        source += " that gives only its length" * self.length_only
        guess = f", guessed at {self.jobs_per_hour:g}/h" if self.jobs_per_hour else ""
        head = (
            f"seed {self.seed}: {self.hours} h of {self.shape} demand at {self.load:g}/h, source {source}, "
            f"{self.decider} decides, {'bids' if self.bids else 'no bids'}, workload {self.workload}{guess}"
            + f", {self.pods} pods at {self.pod_prices:g} of their price"
            * bool(self.pods)
        )
        return "\n".join([head, *(f"  {event}" for event in self.events)])

    def rate_at(self, hour):
        if hour >= self.hours - CALM_TAIL:
            return min(self.load, 250)
        match self.shape:
            case "nights":
                return self.load if hour % 24 < 12 else 0.0
            case "bursts":
                return 2 * self.load if hour % 11 < 3 else self.load / 20
            case "waves":
                return self.load * (0.6 + 0.4 * math.sin(hour * math.pi / 12))
        return self.load


def draw(seed):
    """Half of the stories get a second provider, and troubles of one provider alone."""
    story, random = draw_for_one_provider(seed), Random(f"providers {seed}")
    if random.random() < 0.5:
        return story
    last, events = story.hours - CALM_TAIL, list(story.events)
    for kind in random.choices(OF_PROVIDERS, k=random.randint(1, 3)):
        hour = round(min(max(random.gauss(random.choice(events).hour, 3), 0), last - 1) * 4) / 4
        length = random.choice(LENGTHS)
        events.append(Event(kind, hour, length if length == math.inf else min(length, last - hour)))
    return replace(
        story,
        pods="volume" if story.workload == "prover" else random.choice(("volume", "bare", "bare")),
        pod_prices=random.choice((0.5, 0.7, 1.0)),
        events=tuple(sorted(events, key=lambda event: event.hour)),
    )


def draw_for_one_provider(seed):
    """Half of the stories get a plain command, a bare queue or both. The others stay as they were drawn."""
    story, random = draw_with_profiles(seed), Random(f"plain {seed}")
    command, length_only = random.choice([(0, 0)] * 5 + [(1, 1)] * 2 + [(1, 0)] * 2 + [(0, 1)])
    if command:
        story = replace(story, workload="command", jobs_per_hour=random.choice(GUESSES))
    if length_only:
        story = replace(story, source="queue", lists_workers=False, cordon=False, length_only=True)
    return story


def draw_with_profiles(seed):
    story, random = draw_for_one_controller(seed), Random(f"controllers {seed}")
    last, events = story.hours - CALM_TAIL, list(story.events)
    moment = random.choice(events).hour
    for kind in random.choices(OF_CONTROLLERS, k=random.choice((0, 0, 0, 1, 1, 2, 3))):
        hour = round(min(max(random.gauss(moment, 3), 1), last - 1) * 4) / 4
        events.append(Event(kind, hour, min(random.choice(LENGTHS), last - hour)))
    return replace(story, events=tuple(sorted(events, key=lambda event: event.hour)))


def draw_for_one_controller(seed):
    random = Random(f"story {seed}")
    hours = random.choice((48, 48, 48, 72))
    source = random.choice(("fixed", "target", "target", "queue", "queue", "queue"))
    lists_workers = source != "fixed" and random.random() < 0.75
    decider = random.choice(("planner", "planner", "planner", "obedient", "hostile", "failing"))
    # Each story favours other kinds, and gathers its events around a few moments, so that they overlap.
    kinds = [
        *random.choices(list(TROUBLES), k=random.randint(1, 5)),
        *random.choices(list(ORDERS), k=random.randint(0, 4)),
    ]
    kinds += ["model_misbehaves"] * (decider in ("hostile", "failing"))
    last = hours - CALM_TAIL
    moments = [random.uniform(4, last - 4) for _ in range(2)]
    events = []
    for kind in kinds:
        hour = round(min(max(random.gauss(random.choice(moments), 2), 0), last - 1) * 4) / 4
        length = random.choice(LENGTHS)
        length = length if length == math.inf else min(length, last - hour)
        events.append(
            Event(kind, hour, length, random.choice((TROUBLES | ORDERS)[kind]), random.randrange(1000))
        )
    return Story(
        seed,
        hours,
        random.choice(("steady", "steady", "nights", "bursts", "waves")),
        random.choices((60, 120, 250, 500, 1200), (30, 35, 22, 7, 6))[0],
        source,
        lists_workers,
        lists_workers and random.random() < 0.7,
        decider,
        random.random() < 0.2,
        random.choice(("prover", "prover", "worker")),
        tuple(sorted(events, key=lambda event: event.hour)),
    )
