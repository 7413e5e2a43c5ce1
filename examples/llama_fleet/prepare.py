"""Fetches and builds what the run needs. Everything is kept, so this takes time only once."""

import hashlib
import platform
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from examples.terminal import run_tool
from fleetwarden.clients.conda import ensure_program
from fleetwarden.errors import InputError
from fleetwarden.sim.containers.engine import Engine, EngineFailed

HERE = Path(__file__).parent
LLAMA_CPP = "llama.cpp ==9222 cpu*"
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
MODEL_IN_IMAGE = "/opt/llama/model.gguf"


def image_name(base: str) -> str:
    """It changes with anything that goes into the image."""
    recipe = [base, LLAMA_CPP, MODEL, *((HERE / name).read_text() for name in ("Dockerfile", "to_gguf.py"))]
    return f"localhost/fleetwarden-llama:{hashlib.sha256(repr(recipe).encode()).hexdigest()[:8]}"


async def prepare_image(engine: Engine, base: str, say: Callable[[str], None]) -> str:
    image = image_name(base)
    with suppress(EngineFailed):
        await engine.run("image", "inspect", image)
        return image
    if platform.system() != "Linux":
        raise InputError("The image is made from this machine's own build of llama.cpp, so this needs Linux.")
    folder = (await ensure_program(LLAMA_CPP, "llama-server", say)).parent.parent
    model, unfinished = folder / "model.gguf", folder / "model.part"
    if not model.exists():
        say(f"Fetching {MODEL} from Hugging Face, and converting it.")
        run_tool("uv", "run", "--quiet", "--script", HERE / "to_gguf.py", MODEL, unfinished)
        unfinished.rename(model)
    say(f"Building {image} on {base}.")
    run_tool(
        engine.name, "build", "--build-arg", f"BASE={base}", "-t", image, "-f", HERE / "Dockerfile", folder
    )
    return image
