"""Commands that steer a running fleet. Each is kept for the next controller if none runs."""

from typing import Annotated

import typer

from fleetwarden.cli.options import InstanceArgument, Options, fleet_command
from fleetwarden.config.settings import check_override, load_settings
from fleetwarden.console import tell
from fleetwarden.domain.model.actions import Action, Result
from fleetwarden.domain.model.state import Errand, FleetState, Order
from fleetwarden.errors import Unavailable
from fleetwarden.operations.link import Delivery, FleetLink, open_fleet

KeyArgument = Annotated[str, typer.Argument(metavar="KEY", help="A setting, such as limits.budget_per_hour.")]
NowOption = Annotated[bool, typer.Option("--now", help="Do not wait. Its jobs are lost.")]
PinOption = Annotated[bool, typer.Option("--pin", help="Keep it even if it is not needed.")]


async def steer(options: Options, name: str, *arguments: object) -> None:
    async with open_fleet(options.config, options.dry_run) as link:
        delivery = await link.send(name, *arguments)
    report(options, link, delivery, delivery.receipt.text)


def report(options: Options, link: FleetLink, delivery: Delivery, done: str, **more: object) -> None:
    done = f"Dry run: {done}" if link.fleet.dry_run else done
    about = {"workflow_id": link.handle.id, "worker_running": delivery.reading.worker_running}
    options.answer({"done": done, **more, **about}, done)
    for line in delivery.delays:
        tell(line)


@fleet_command
async def pause(options: Options) -> None:
    """Launch and remove nothing until `resume`. Instances go on working and billing."""
    await steer(options, "pause")


@fleet_command
async def resume(options: Options) -> None:
    """Act again after a pause."""
    await steer(options, "resume")


@fleet_command
async def set_(
    options: Options,
    key: KeyArgument,
    value: Annotated[str, typer.Argument(metavar="VALUE", help='As in the file, or "none" for no limit.')],
) -> None:
    """Change a limit or target. It overrides the file, also after a restart, until `unset`."""
    settings = load_settings(options.config)
    settings.with_overrides({key: value})  # a slip is told without a fleet too
    async with open_fleet(options.config, options.dry_run) as link:
        check_override(settings, (await link.read()).state.overrides, key, value)
    await steer(options, "override", key, value)


@fleet_command
async def unset(options: Options, key: KeyArgument) -> None:
    """Undo `set`, so that the file's value holds again."""
    await steer(options, "override", key, None)


@fleet_command
async def pin(options: Options, instance_id: InstanceArgument) -> None:
    """Keep an instance from being stopped, destroyed or restarted."""
    await steer(options, "pin", instance_id, True)


@fleet_command
async def unpin(options: Options, instance_id: InstanceArgument) -> None:
    """Lift a pin, so that the instance is managed as usual."""
    await steer(options, "pin", instance_id, False)


@fleet_command
async def remove(
    options: Options,
    instance_id: InstanceArgument,
    stop: Annotated[
        bool,
        typer.Option("--stop", help="Only stop it, until demand needs it. Its disk stays a day, and bills."),
    ] = False,
    now: NowOption = False,
    replace: Annotated[
        bool,
        typer.Option("--replace", help="Let it work on until a replacement serves, if demand needs one."),
    ] = False,
) -> None:
    """Destroy an instance once its jobs are done or safety.drain_patience is over, even during a pause."""
    await steer(
        options, "remove", instance_id, Order(Action.STOP if stop else Action.DESTROY, not now, replace)
    )


@fleet_command
async def restart(options: Options, instance_id: InstanceArgument, now: NowOption = False) -> None:
    """Restart an instance once its jobs are done. It keeps its launch settings, and its disk or volume."""
    await steer(options, "restart", instance_id, not now)


@fleet_command
async def approve(
    options: Options,
    id: Annotated[str, typer.Argument(metavar="ID", help="An instance, a message (m1) or a directive (d1).")],
) -> None:
    """Agree to what waits for you. To refuse, use `pin`, `feedback --withdraw` or `directive cancel`."""
    named = "approve_message" if id.strip().lower().startswith("m") else "approve_directive"
    await steer(options, "approve" if id.isdecimal() else named, id)


@fleet_command
async def ack(
    options: Options,
    key: Annotated[
        str, typer.Argument(metavar="KEY", help="As `alerts` lists it. Leave it out for all.")
    ] = "",
) -> None:
    """Silence an alert. Nothing else changes."""
    await steer(options, "acknowledge", key)


@fleet_command
async def reset_breaker(options: Options) -> None:
    """Destroy broken instances again. After many failures, they are only stopped for an hour."""
    await steer(options, "reset_breaker")


@fleet_command
async def take_over(options: Options) -> None:
    """Take charge of instances that another controller made. Stop that one first."""
    await steer(options, "take_over")


@fleet_command
async def launch(
    options: Options,
    offer_id: Annotated[int, typer.Argument(metavar="OFFER", help="An id that `offers` lists.")],
    pin: PinOption = False,
) -> None:
    """Rent an offer if the limits allow it, even during a pause."""
    await _add(options, "launch", offer_id, pin)


@fleet_command
async def adopt(options: Options, instance_id: InstanceArgument, pin: PinOption = False) -> None:
    """Add an instance that you rented by hand to the fleet. This replaces its label."""
    await _add(options, "adopt", instance_id, pin)


async def _add(options: Options, name: str, target: int, pin: bool) -> None:
    """The gate and the provider answer in the round that the command starts."""

    def answer_in(state: FleetState) -> Errand | None:
        return next((e for e in state.errands if (e.action, e.target) == (name, target) and e.result), None)

    async with open_fleet(options.config, options.dry_run) as link:
        delivery = await link.send(name, target, pin)
        errand = None if delivery.delays else await link.wait_for(answer_in)
    if errand and errand.result in (Result.DECLINED, Result.NO_CREDIT):
        raise Unavailable(f"Refused to {errand.subject}: {errand.why.rstrip('.')}.")
    done = _outcome(errand) if errand else f"{delivery.receipt.text} `decisions` will have the answer."
    result, instance_id = (errand.result, errand.instance_id) if errand else (None, None)
    report(options, link, delivery, done, result=result, instance_id=instance_id)


def _outcome(errand: Errand) -> str:
    if errand.result is Result.DRY_RUN:
        return f"would {errand.subject} ({errand.why})."
    if errand.result is not Result.DONE:
        return f"The provider's answer was lost ({errand.why}). If it took effect, `status` will show it."
    id = errand.instance_id
    what = f"Launched offer {errand.target} as {id}" if errand.action is Action.LAUNCH else f"Adopted {id}"
    stays = "It is pinned." if errand.pin else f"It goes when it is not needed, unless you `pin {id}`."
    return f"{what}: {errand.why}. {stays}"
