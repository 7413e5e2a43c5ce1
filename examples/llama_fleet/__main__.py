"""uv run python -m examples.llama_fleet"""

from pathlib import Path
from typing import Annotated

import typer

from examples.llama_fleet.play import ServerPlay
from examples.llama_fleet.prepare import prepare_image
from examples.llama_fleet.stack import start_stack
from examples.llama_fleet.verdict import Record, figures, flaws
from examples.terminal import DEFAULT_BASE, open_terminal, run_example, table
from fleetwarden.console import print_json, say, tell
from fleetwarden.sim.containers.engine import find_engine


def main(
    base: Annotated[str, typer.Option(metavar="IMAGE", help="A Debian or Ubuntu image.")] = DEFAULT_BASE,
    engine: Annotated[str | None, typer.Option(metavar="NAME", help="podman or docker.")] = None,
    folder: Annotated[Path | None, typer.Option(help="A new folder for the logs and the history.")] = None,
    prepare_only: Annotated[bool, typer.Option("--prepare-only", help="Fetch and build, then exit.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON document.")] = False,
) -> None:
    """Stream from real llama-server containers through the gateway. Exits with 1 on any flaw."""

    async def work() -> tuple[Record, dict[str, str]] | None:
        chosen = await find_engine(engine)
        image = await prepare_image(chosen, base, tell)
        await chosen.run("tag", image, f"{image}-next")
        if prepare_only:
            return None
        async with open_terminal(folder) as terminal:
            users = await start_stack(terminal, chosen, image)
            play = ServerPlay(terminal, chosen, users)
            await play.grow()
            await play.freeze()
            await play.roll_out(f"{image}-next")
            await play.kill_controller()
            await play.shrink()
            audit_code, audit = await terminal.ask("audit")
            _, life = await terminal.ask("why", str(play.story.frozen))
            left = await terminal.containers_left(chosen)
            return Record(play.story, users.requests, audit_code, audit, life, left), play.figures

    if result := run_example(work()):
        _report(*result, as_json)


def _report(record: Record, times: dict[str, str], as_json: bool) -> None:
    found, rows = list(flaws(record)), times | figures(record)
    if as_json:
        print_json({"flaws": found, "figures": rows})
    else:
        say(table(rows))
        say("\n".join(["", *(found or ["Everything held."])]))
    if found:
        raise typer.Exit(1)


if __name__ == "__main__":
    typer.run(main)
