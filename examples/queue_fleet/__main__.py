"""uv run python -m examples.queue_fleet"""

import asyncio
import hashlib
import shutil
import time
from contextlib import suppress
from pathlib import Path
from string import Template
from tempfile import TemporaryDirectory
from typing import Annotated

import psycopg
import redis
import typer

from examples.queue_fleet.play import QueuePlay
from examples.queue_fleet.queues import CeleryQueue, PostgresQueue, Queue, flaws_in
from examples.terminal import DEFAULT_BASE, Stuck, Terminal, open_terminal, run_example, run_tool, table
from fleetwarden.console import print_json, say, tell
from fleetwarden.sim.containers.engine import Engine, EngineFailed, find_engine

HERE = Path(__file__).parent
CELERY = "celery[redis]==5.6.3"  # Debian 12 has 5.2, which loses a task that arrives just after SIGTERM
RELEASES = ("first", "broken", "second")


def main(
    postgres: Annotated[bool, typer.Option("--postgres", help="A job table, in place of Celery.")] = False,
    base: Annotated[str, typer.Option(metavar="IMAGE", help="A Debian image.")] = DEFAULT_BASE,
    engine: Annotated[str | None, typer.Option(metavar="NAME", help="podman or docker.")] = None,
    folder: Annotated[Path | None, typer.Option(help="A new folder for the logs and the history.")] = None,
    prepare_only: Annotated[bool, typer.Option("--prepare-only", help="Build the images, and exit.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON document.")] = False,
) -> None:
    """Run real queue workers from zero to three instances and back. Exits with 1 on any flaw."""

    async def work() -> QueuePlay | None:
        chosen = await find_engine(engine)
        images = [await _prepare(chosen, base, release) for release in RELEASES]
        if prepare_only:
            return None
        async with open_terminal(folder) as terminal:
            return await _play(terminal, chosen, images, postgres=postgres)

    if play := run_example(work()):
        if as_json:
            print_json({"flaws": play.flaws, "figures": play.figures})
        else:
            say("\n".join([table(play.figures), "", *(play.flaws or ["Everything held."])]))
        raise typer.Exit(1 if play.flaws else 0)


def image_name(base: str, release: str) -> str:
    """It changes with anything that goes into the image."""
    recipe = [
        base,
        CELERY,
        *(path.read_text() for path in sorted((HERE / "image").iterdir()) if path.is_file()),
    ]
    return f"localhost/fleetwarden-queue-{hashlib.sha256(repr(recipe).encode()).hexdigest()[:8]}:{release}"


async def _prepare(engine: Engine, base: str, release: str) -> str:
    image = image_name(base, release)
    try:
        await engine.run("image", "inspect", image)
    except EngineFailed:
        tell(f"Building {image} on {base}.")
        arguments = ("--build-arg", f"BASE={base}", "--build-arg", f"RELEASE={release}")
        with TemporaryDirectory() as context:
            run_tool(
                "uv", "pip", "install", "--quiet", "--python-version", "3.11", "--target", context, CELERY
            )
            shutil.copytree(HERE / "image", context, dirs_exist_ok=True)
            run_tool(engine.name, "build", *arguments, "-t", image, context)
    return image


async def _play(terminal: Terminal, engine: Engine, images: list[str], *, postgres: bool) -> QueuePlay:
    began_at, (first, broken, second) = time.time(), images
    queue, port = await _start_queue(terminal, engine, first, PostgresQueue if postgres else CeleryQueue)
    config = Template((HERE / ("postgres.toml" if postgres else "celery.toml")).read_text())
    (terminal.folder / "fleetwarden.toml").write_text(config.substitute(image=first, port=port))
    terminal.env["FLEETWARDEN_DEMAND_LOGIN"] = "postgres:" if postgres else ""
    await terminal.simulate(engine)
    await terminal.run_fleet()

    play = QueuePlay(terminal, engine, queue)
    await play.grow()
    await play.freeze()
    await play.roll_out(broken, second)
    await play.shrink()

    code, audit = await terminal.ask("audit")
    play.flaws += [*flaws_in(play.books, play.frozen), *["`audit` objects to a removal."] * bool(code)]
    once = sum(len(job.finished) == 1 for job in play.books.values())
    play.figures["Jobs done exactly once"] = f"{once} of {len(play.books)}"
    play.figures["`audit`"] = f"{audit['removals']} removals, {audit['ungrounded']} without a reason"
    play.figures["Whole run"] = f"{time.time() - began_at:.0f} s"
    return play


async def _start_queue(
    terminal: Terminal, engine: Engine, image: str, kind: type[CeleryQueue | PostgresQueue]
) -> tuple[Queue, int]:
    """Its port is open on this machine's loopback alone."""
    options = ("--detach", f"--publish=127.0.0.1::{kind.PORT}")
    container = (await engine.run("run", *options, image, "sh", "-c", kind.SERVER)).strip()
    terminal.exits.push_async_callback(engine.remove, container)
    port = int((await engine.run("port", container, str(kind.PORT))).rpartition(":")[2])
    for _ in range(120):
        with suppress(psycopg.OperationalError, redis.ConnectionError):
            return kind(port), port
        await asyncio.sleep(0.5)
    raise Stuck(f"The queue did not start: {await engine.run('logs', container, with_errors=True)}")


if __name__ == "__main__":
    typer.run(main)
