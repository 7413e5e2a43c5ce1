"""A model server that saves each request as N.json in a folder, and waits until somebody writes N.reply.

A reply is JSON, such as {"text": "Why.", "calls": [["launch_instance", {"offer_id": 1}]]}.
"""

import argparse
import asyncio
import json
import time
from itertools import count
from pathlib import Path

from fleetwarden.sim.llm.server import ModelServer, say, use


def relay(folder):
    numbers = count(1)

    def script(body):
        request = folder / f"{next(numbers)}.json"
        request.write_text(json.dumps(body))
        while not request.with_suffix(".reply").exists():
            time.sleep(0.05)
        reply = json.loads(request.with_suffix(".reply").read_text())
        calls, text = reply.get("calls"), reply.get("text", "")
        return use(*calls, text=text) if calls else say(text)

    return script


async def serve(folder):
    folder.mkdir(parents=True)
    print(await ModelServer(relay(folder)).start(), flush=True)  # noqa: T201
    await asyncio.Event().wait()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    asyncio.run(serve(parser.parse_args().folder))
