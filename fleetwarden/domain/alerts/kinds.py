"""Every kind of alert: what it means, and what to do about it. The manual's reference is made from this."""

from dataclasses import dataclass, replace

from fleetwarden.domain.model.state import Alert


@dataclass(frozen=True, slots=True)
class Kind:
    meaning: str
    remedy: str  # it ends each alert's text, with the alert's own id in place of ID
    repeats: bool = True  # while the trouble costs money, until a person acknowledges it
    often_passes: bool = False  # it is sent only if it lasts
    own_words: bool = False  # each text says by itself what to do, if anything, so the remedy is not added


# By key. A key such as "contract:4711" is of the kind before its colon.
OF_THE_FLEET = {
    "fault": Kind(
        "Something of yours is broken (image, database), or no work gets done. Launches are held.",
        "Fix the cause, which `fleetwarden why ID` shows. The fleet then resumes by itself.",
    ),
    "our_fault": Kind(
        "The model says that a failure is not the host's. It quotes the cause and its advice.",
        "Check this against `fleetwarden logs ID`.",
        repeats=False,
    ),
    "breaker": Kind(
        "Too many serving instances failed within an hour, so failed ones are only stopped.",
        "Look for a common cause in `fleetwarden decisions`. `fleetwarden reset-breaker` ends this early.",
    ),
    "waste": Kind(
        "Instances bill without working, or `safety.waste_limit` is reached.",
        "Find the cause with `fleetwarden why ID`.",
        often_passes=True,
    ),
    "unknown": Kind(
        "SSH to an instance has failed for 30 minutes.",
        "Try `fleetwarden ssh ID`. If all fail, check your network and key.",
    ),
    "slow_start": Kind(
        "An instance is still starting after 6 hours.",
        "Read `fleetwarden logs ID`, and remove it if it is stuck.",
    ),
    "slow_removal": Kind(
        "A removal is unfinished after twice `safety.drain_patience`.",
        "`fleetwarden remove ID --now` ends it, and loses its jobs.",
    ),
    "last_worker": Kind(
        "Your order would remove the last worker, so it waits.",
        "`fleetwarden remove ID --now` does not wait.",
    ),
    "claim": Kind(
        "A host reports over twice the speed that anything else confirms.",
        "If it is true, raise the workload's rate.",
        repeats=False,
    ),
    "profile": Kind(
        "A diagnosis needs a pattern that has never matched.",
        "Correct the profile, with `fleetwarden inspect ID`.",
    ),
    "unwatched": Kind(
        "An instance has no watcher, so it could not stop itself.",
        'Pods have none. Otherwise give the image what it lacks, or set `safety.orphan_after` to "none".',
        repeats=False,
    ),
    "rival": Kind(
        "Another controller has instances under this fleet's name.",
        "Stop one of the two. `fleetwarden take-over` puts this one in charge.",
    ),
    "limit": Kind(
        "A limit keeps the fleet below demand.",
        "Lift what holds it back, or accept that jobs wait longer.",
        often_passes=True,
    ),
    "service_level": Kind(
        "`planner.on_time` is being missed, or the limits put it out of reach.",
        "Pay for more capacity, or raise `planner.max_wait`.",
        repeats=False,
    ),
    "launches": Kind(
        "Six launches in a row were declined or unanswered.",
        "Check the account, the key's permissions and the image's name.",
        often_passes=True,
    ),
    "over_budget": Kind(
        "The fleet costs more than `limits.budget_per_hour`.",
        "If this lasts, lift pins or the pause, or raise the budget.",
    ),
    "cap": Kind("Pins or the last worker keep spend over a cap.", "Unpin or remove those.", own_words=True),
    "threshold": Kind(
        "A figure has passed what `directive alert` names.",
        "`fleetwarden directive cancel ID` ends this.",
        repeats=False,
    ),
    "credit": Kind(
        "The credit is gone, or will not outlast `alerts.low_credit`.", "Add credit at the provider."
    ),
    "contract": Kind(
        "A rental ends within `alerts.contract_notice`.",
        "`fleetwarden remove ID --replace` replaces it beforehand.",
        repeats=False,
    ),
    "rollout": Kind(
        "A rollout has halted. The old instances stay.",
        "Correct the settings, reload and start it again, or `fleetwarden rollout abort`.",
    ),
    "rollout_blocked": Kind(
        "The limits leave no room for a replacement.",
        "Raise the limit, or use `rollout start --give-up 1`.",
        repeats=False,
        own_words=True,
    ),
    "approval": Kind(
        "A removal, or the model's command, waits for you.", "`fleetwarden approve ID` agrees to it."
    ),
    "proposal": Kind("The model proposes a removal.", "`fleetwarden approve ID` orders it.", repeats=False),
    "model": Kind(
        "The model's last turn failed.",
        "Try it with `fleetwarden check`. `llm.on_failure` says who decides meanwhile.",
    ),
    "provider": Kind(
        "A provider's instances cannot be listed, so nothing is launched or removed there.",
        "Try `fleetwarden check`, or wait out the provider's outage.",
        often_passes=True,
    ),
    "offers": Kind("The offers cannot be read.", "Try `fleetwarden offers`.", often_passes=True),
    "demand": Kind(
        "Demand cannot be read, or is zero while jobs wait.",
        "Repair the source, and try it with `fleetwarden check`.",
        often_passes=True,
    ),
    "demand_note": Kind("The demand source has a remark.", "Read it.", repeats=False, own_words=True),
    "credit_unknown": Kind(
        "The credit cannot be read.", "Check that the key may read the account.", often_passes=True
    ),
    "unreadable": Kind(
        "An instance is listed without a price or an id.",
        "Look at it in the provider's console.",
        often_passes=True,
    ),
    "settings": Kind("A value from `set` cannot be applied.", "Set it again, or `fleetwarden unset KEY`."),
    "notice": Kind(
        "An event, such as a refused signal or a word from the model.",
        "Read it.",
        repeats=False,
        own_words=True,
    ),
}

# The controller's process sends these itself. They are in no state, so nobody can acknowledge them.
OF_THE_CONTROLLER = {
    "stalled": Kind(
        "No sign of life for two round intervals and a minute, or 20 minutes more during a diagnosis.",
        "Check Temporal and its disk, and restart fleetwarden.",
        own_words=True,
    ),
    "resumed": Kind("Rounds go on again.", "Nothing.", repeats=False, own_words=True),
    "timer": Kind("Temporal's timer for a round did not fire.", "Check that server's clock."),
    "ended": Kind(
        "The workflow was terminated or has failed.",
        "`fleetwarden run` or `start` resumes it. To stop on purpose, use `pause` or `shutdown`.",
    ),
    "disk": Kind("The embedded Temporal's disk is nearly full.", "Free some space.", own_words=True),
    "damaged": Kind("Its file is damaged.", "Move the file away, or restore a backup.", own_words=True),
    "deleted": Kind(
        "Its file was deleted. The fleet goes on without its history.",
        "To have the history back, stop fleetwarden and restore a backup.",
    ),
    "no_start": Kind(
        "The controller cannot reach or start Temporal, and instances bill.",
        "Fix that, or stop the instances in the provider's console.",
    ),
    "digest": Kind("The daily digest of `alerts.digest_at`.", "Nothing.", repeats=False, own_words=True),
    "repairs": Kind("A round's repairs, with `alerts.repairs`.", "Nothing.", repeats=False, own_words=True),
}

_KINDS = OF_THE_FLEET | OF_THE_CONTROLLER
_UNLISTED = Kind("", "", own_words=True)  # a stored state may hold a key of another version


def kind_of(key: str) -> Kind:
    return _KINDS.get(key.partition(":")[0], _UNLISTED)


def with_remedy(alert: Alert) -> Alert:
    kind = kind_of(alert.key)
    id = alert.key.partition(":")[2] or (str(alert.about[0]) if len(alert.about) == 1 else "ID")
    said = alert.text if alert.text.endswith((".", "?", "!")) else f"{alert.text}."
    text = alert.text if kind.own_words else f"{said} {kind.remedy.replace('ID', id)}"
    return replace(alert, text=text, costs_money=alert.costs_money and kind.repeats)
