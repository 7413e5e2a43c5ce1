"""The settings in force: the file, under whatever `set` has changed."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, replace

from fleetwarden.config.settings import Settings, check_override
from fleetwarden.domain.model.policy import Policy
from fleetwarden.domain.model.state import FleetState
from fleetwarden.errors import InputError
from fleetwarden.profiles import Profile


@dataclass(frozen=True, slots=True)
class InForce:
    settings: Settings
    policy: Policy
    problem: str | None  # with an override, which is then ignored


def in_force(
    settings: Settings, profile: Profile, overrides: Mapping[str, str], launch_digest: str = ""
) -> InForce:
    settings, problem = overridden(settings, overrides)
    policy = Policy(
        fleet_name=settings.fleet.name,
        workload=profile.workload(settings.workload.jobs_per_hour),
        limits=settings.limits,
        safety=settings.safety,
        tuning=settings.planner,
        min_instances=settings.demand.min_instances,
        image=digest(settings.workload.image),
        launch_digest=launch_digest,
        alert_repeat=settings.alerts.repeat,
        low_credit=settings.alerts.low_credit,
        contract_notice=settings.alerts.contract_notice,
        offers=settings.offers.filter,
        time_zone=settings.fleet.time_zone,
        fixed_target=settings.demand.source == "fixed",
        providers=settings.fleet.providers,
    )
    return InForce(settings, policy, problem)


def digest(text: str) -> str:
    """Enough to notice a change, and too short to confirm a guess at a secret in `text`."""
    return hashlib.sha256(text.encode()).hexdigest()[:6]


def checked_policy(
    settings: Settings, policy: Policy, before: Mapping[str, str], state: FleetState
) -> Policy:
    """`policy` with the limits of `state`. Raises InputError for a new override that `set` refuses."""
    for key, value in state.overrides.items() - before.items():
        check_override(settings, state.overrides, key, value)
    now = overridden(settings, state.overrides)[0]
    return replace(
        policy, limits=now.limits, min_instances=now.demand.min_instances, offers=now.offers.filter
    )


def overridden(settings: Settings, overrides: Mapping[str, str]) -> tuple[Settings, str | None]:
    """Also what is wrong with an override, which is then ignored."""
    problem = None
    for key, value in overrides.items():
        try:
            settings = settings.with_overrides({key: value})
        except InputError as error:
            problem = f"A setting from `set` is ignored. {error}"
    return settings, problem
