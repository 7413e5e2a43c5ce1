"""What a person is told before a command goes: its whole consequence, fees included.

Each function takes the fleet and the command's arguments, which the fleet is known to accept.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from fleetwarden.domain.directives.description import describe, given_line
from fleetwarden.domain.events.commands import awaiting_approval
from fleetwarden.domain.events.directives import directive_named
from fleetwarden.domain.events.messages import message_named
from fleetwarden.domain.events.rollouts import is_outdated, under_way
from fleetwarden.domain.gate.budget import download_fee
from fleetwarden.domain.gate.needs import gives_capacity, is_short
from fleetwarden.domain.model.instances import Instance, Stage
from fleetwarden.domain.model.market import at_provider
from fleetwarden.domain.model.rollout import RolloutTerms
from fleetwarden.domain.model.units import HOUR, rough_duration
from fleetwarden.domain.views.billing import rent_of
from fleetwarden.errors import InputError
from fleetwarden.web.backend import Fleet


@dataclass(frozen=True, slots=True)
class Confirmation:
    title: str
    details: tuple[str, ...]
    button: str
    destroys: bool = False
    choices: Mapping[str, str] = field(default_factory=dict)  # for the field `how`, with what each leads to


def plain(title: str, button: str, *details: str, destroys: bool = False) -> Callable[..., Confirmation]:
    """`{}` in the title stands for the first argument."""
    return lambda _, *arguments: Confirmation(title.format(*arguments), details, button, destroys)


def resume(fleet: Fleet) -> Confirmation:
    budget = fleet.policy.limits.budget_per_hour
    text = f"It will launch and remove instances again, and may spend up to ${budget:.2f}/hr."
    return Confirmation("Resume the fleet?", (text,), "Resume")


def unpin(fleet: Fleet, id: int, _: bool) -> Confirmation:
    details = (_about(fleet, id), "The fleet may then stop, destroy or restart it.")
    return Confirmation(f"Unpin instance {id}?", details, "Unpin")


def remove(fleet: Fleet, id: int, _: object) -> Confirmation:
    instance = fleet.state.instances[id]
    choices = _removals(fleet, instance)
    if not gives_capacity(instance):
        del choices["replace"]
    if instance.stage is Stage.STOPPED:
        del choices["stop"]
    return Confirmation(f"Remove instance {id}?", (_about(fleet, id),), "Remove", True, choices)


def restart(fleet: Fleet, id: int, _: bool) -> Confirmation:
    takes = rough_duration(fleet.policy.workload.resume)
    text = f"It goes on billing. It does no work until it has started, in about {takes}."
    return Confirmation(f"Restart instance {id}?", (_about(fleet, id), text), "Restart", destroys=True)


def launch(fleet: Fleet, id: int, _: bool) -> Confirmation:
    state, policy = fleet.state, fleet.policy
    ranked = next(each for each in state.searched if each.offer.id == id)
    host = ranked.offer.host
    fee = download_fee(host, policy)
    details = [
        f"{host.gpu_name} on machine {host.machine_id}. It bills {host.terms} from now on, and about "
        f"${fee:.2f} once for its download, even if it goes at once.",
        f"It should serve in about {rough_duration(ranked.startup)}, and will have cost about "
        f"${fee + host.price_per_hour * ranked.startup / HOUR:.2f} by then.",
    ]
    if not is_short(state, policy):
        details.append(
            "Demand does not need it. Unless you pin it, the fleet removes it or another instance as "
            f"surplus, {'once it is resumed' if state.paused else 'maybe within seconds'}."
        )
    return Confirmation(f"Rent offer {id}?", tuple(details), "Rent it")


def approve(fleet: Fleet, id: int) -> Confirmation:
    state = fleet.state
    if proposal := state.proposals.get(id):
        verb, why = proposal.order.verb, f"The model's reason: {proposal.reason}"
    elif (approval := state.approvals[id]).granted:
        raise InputError(f"The removal of instance {id} is approved already.")
    else:
        verb, why = approval.action, f"{approval.why[:1].upper()}{approval.why[1:]}."
    details = (_about(fleet, id), why, _removals(fleet, state.instances[id])[verb])
    return Confirmation(f"Agree to {verb} instance {id}?", details, "Approve", destroys=True)


def start_rollout(fleet: Fleet, terms: RolloutTerms) -> Confirmation:
    state, image = fleet.state, f"the image {fleet.image}" if fleet.image else "the settings in force"
    outdated = {i.id: is_outdated(state, i) for i in state.instances.values() if not i.pinned}
    old = [id for id, known in outdated.items() if known or (known is None and terms.unknown_too)]
    if not (old or under_way(state)):
        raise InputError("A rollout has nothing to replace, since it leaves pinned instances alone.")
    fees = sum(download_fee(state.instances[id].host, fleet.policy) for id in old)
    details = (
        f"{len(old)} of {len(state.instances)} instances are replaced, with {image}.",
        "A canary is launched first. Once it has proved itself, the old instances are destroyed in batches.",
        f"Old and new bill side by side meanwhile, within the budget. The downloads cost about ${fees:.2f}, "
        "at the prices of the present hosts.",
    )
    return Confirmation("Start the rollout?", details, "Start", destroys=True)


def approve_directive(fleet: Fleet, id: str) -> Confirmation:
    found = directive_named(fleet.state, id)
    details = (f"To {describe(found, fleet.state.now)}.", "Instances are removed until spend is within it.")
    return Confirmation(f"Let directive {found.id} remove instances?", details, "Approve", destroys=True)


def approve_message(fleet: Fleet, id: str) -> Confirmation:
    message = message_named(fleet.state, id)
    details = (
        message.text,
        *(f"It runs: {given_line(each, fleet.state.now)}" for each in awaiting_approval(fleet.state, id)),
    )
    return Confirmation(f"Carry out message {message.id}?", details, "Approve", destroys=True)


def cancel_directive(fleet: Fleet, id: str) -> Confirmation:
    found = directive_named(fleet.state, id)
    details = (f"The fleet will no longer {describe(found, fleet.state.now)}.",)
    return Confirmation(f"Cancel directive {found.id}?", details, "Cancel the directive")


def withdraw(fleet: Fleet, id: str) -> Confirmation:
    state, message = fleet.state, message_named(fleet.state, id)
    made = (each for each in state.directives if each.message == message.id)
    ends = (f"Directive {each.id} ends too: {describe(each, state.now)}." for each in made)
    return Confirmation(f"Withdraw message {message.id}?", (message.text, *ends), "Withdraw")


def _about(fleet: Fleet, id: int) -> str:
    instance = fleet.state.instances[id]
    host, label = instance.host, "failed" if instance.failed or instance.exited else instance.stage_name
    about = f"{at_provider(host.gpu_name, host.provider)}, machine {host.machine_id}, {label}"
    erased = "" if host.keeps_disk else " A stop or a restart erases its disk."
    return f"{about}, ${rent_of(instance):.2f}/hr.{erased}"


def _removals(fleet: Fleet, instance: Instance) -> dict[str, str]:
    fee = f"about ${download_fee(instance.host, fleet.policy):.2f} for its download, at this host's price"
    return {
        "destroy": f"Billing ends, and its disk is lost. If demand needs another, that one pays {fee}.",
        "replace": f"It works and bills until others cover demand, and is then destroyed. "
        f"A new one pays {fee}.",
        "stop": f"Its disk stays for at least a day, at ${instance.host.disk_per_hour:.3f}/hr. The fleet may "
        "start it again when demand needs it, if nobody else has rented its GPU.",
    }
