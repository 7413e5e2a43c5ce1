"""The list of commands. Each one's module is imported only when it is run, so that the help is quick."""

import gc
from importlib import import_module
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

# By what a person is doing, and then by name: the module in `commands/`, and the line in the help.
GROUPS = {
    "Every day": {
        "status": ("status", "Show the fleet and each instance."),
        "dashboard": ("dashboard", "Serve the live dashboard."),
        "alerts": ("status", "List the open alerts, and what to do."),
        "costs": ("costs", "Show where the money went."),
        "pause": ("steer", "Stop acting. Instances go on billing."),
        "resume": ("steer", "Act again after a pause."),
    },
    "Try it, with nothing rented": {
        "demo": ("demo", "Play a fleet on a simulated market."),
        "simulate": ("simulator", "Serve a simulated vast.ai to try the other commands on."),
    },
    "Set up, run and stop": {
        "init": ("setup", "Write a configuration file."),
        "check": ("setup", "Try every connection. Nothing is rented."),
        "run": ("run", "Run the fleet."),
        "config": ("setup", "Print the settings in force."),
        "reload": ("reload", "Apply the edited configuration file."),
        "rollout": ("rollout", "Replace the instances after a change, such as a new image."),
        "shutdown": ("shutdown", "End the fleet. With --drain, also end its bill."),
    },
    "Steer the fleet": {
        "set": ("steer", "Change a limit or target."),
        "unset": ("steer", "Undo `set`."),
        "directive": ("directive", "Cap spend, keep instances, expect jobs, filter offers or alert."),
        "approve": ("steer", "Agree to what waits for you."),
        "ack": ("steer", "Silence an alert."),
        "offers": ("offers", "Show the market, the cheapest per job first."),
        "machines": ("status", "Show the machines' track records, or ban one."),
    },
    "Handle one instance": {
        "inspect": ("instance", "Show what fleetwarden reads on it."),
        "logs": ("instance", "Print the ends of its logs."),
        "ssh": ("instance", "Open a shell on it."),
        "diagnose": ("diagnose", "Find out whether it has failed."),
        "pin": ("steer", "Keep it from being stopped, destroyed or restarted."),
        "unpin": ("steer", "Lift a pin."),
        "restart": ("steer", "Restart it once its jobs are done."),
        "remove": ("steer", "Destroy or stop it once its jobs are done."),
        "launch": ("steer", "Rent an offer of your choice."),
        "adopt": ("steer", "Add one that you rented by hand."),
    },
    "Find out what happened": {
        "why": ("history", "Tell what was done to an instance, with the evidence."),
        "decisions": ("history", "Show the newest decisions, with their reasons."),
        "report": ("costs", "Write an HTML page with charts."),
        "audit": ("history", "Check that each removal was justified."),
    },
    "Talk to the model": {
        "ask": ("talk", "Ask about the fleet."),
        "feedback": ("talk", "Give an instruction in your own words."),
        "messages": ("talk", "List your instructions, with its answers."),
    },
    "Run as a service, and recover": {
        "worker": ("run", "Run the controller, without starting the fleet."),
        "start": ("run", "Start the fleet, without running a controller."),
        "gateway": ("gateway", "Serve the fleet's one address for requests, or stop that."),
        "health": ("status", "Exit with 1 unless the fleet is being managed."),
        "backup": ("run", "Copy the embedded Temporal's data."),
        "take-over": ("steer", "Take charge of another controller's instances."),
        "reset-breaker": ("steer", "Allow destroys again after many failures."),
    },
    "Measure": {
        "backtest": ("backtest", "Compare the planner's cost with KEDA's and SkyPilot's."),
        "exam": ("exam", "Test the model on simulated scenarios."),
        "score": ("score", "Score the diagnosis on labelled snapshots."),
    },
}
COMMANDS = {name: entry for group in GROUPS.values() for name, entry in group.items()}


class _Commands(TyperGroup):
    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        if (name := args[0]) in COMMANDS:
            gc.disable()  # imports leave no garbage, and the search for it takes a quarter of their time
            module = import_module(f"fleetwarden.cli.commands.{COMMANDS[name][0]}")
            gc.freeze()
            gc.enable()
            found = getattr(module, "set_" if name == "set" else name.replace("-", "_"))
            if not isinstance(group := found, typer.Typer):
                group = typer.Typer(add_completion=False, rich_markup_mode=None)
                group.command(name)(found)
            self.add_command(typer.main.get_command(group), name)
        return super().resolve_command(ctx, args)

    def format_options(self, ctx: Any, formatter: Any) -> None:
        """The commands come before the options, in their groups."""
        width = max(map(len, COMMANDS))
        for title, group in GROUPS.items():
            with formatter.section(title):
                formatter.write_dl([(name.ljust(width), line) for name, (_, line) in group.items()])
        with formatter.section("Options"):
            formatter.write_dl([row for each in self.get_params(ctx) if (row := each.get_help_record(ctx))])


app = typer.Typer(
    cls=_Commands,
    help="Rents, watches and releases GPUs on vast.ai, and removes none without evidence.\n\n"
    "Begin with `fleetwarden demo`. `fleetwarden COMMAND --help` says more about a command. "
    "The controller is the process that `run` starts. A worker is your program on an instance.",
    epilog="Exit codes: 0 done, 1 a check or audit failed, 2 bad input, 3 a service failed or refused.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,  # they would print local variables, secrets among them
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        typer.echo(f"fleetwarden {version('fleetwarden')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass


for name, (_, line) in COMMANDS.items():
    app.command(name, help=line)(lambda: None)
