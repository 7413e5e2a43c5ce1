"""What the gateway adds, beside a direct connection. HAProxy, the tunnel and sshd are real.

The stand-in server and the client speak just enough HTTP, so that they take little of the two cores.
"""

import asyncio
import getpass
import multiprocessing
import os
import re
import subprocess
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from statistics import median, quantiles

from benchmarks.common import Figure, scratch
from fleetwarden.clients.provider import SshAddress
from fleetwarden.gateway.folder import Folder, Route
from tests.cli.conftest import FLEETWARDEN
from tests.openssh import free_port, make_key, openssh

REQUESTS, STREAMS, CHUNKS_A_SECOND, SECONDS = 1000, 500, 30, 15
KEY = "a-key-for-the-benchmark"
BODY = b"x" * 2000
_STAMP = re.compile(rb"@(\d+\.\d+)@")


async def _answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with suppress(asyncio.IncompleteReadError, ConnectionError):
        while head := await reader.readuntil(b"\r\n\r\n"):
            await reader.readexactly(len(BODY) if head.startswith(b"POST") else 0)
            writer.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n")
            began = time.time()
            for number in range(CHUNKS_A_SECOND * SECONDS if b"/stream" in head else 1):
                await asyncio.sleep(began + number / CHUNKS_A_SECOND - time.time())
                chunk = f"data: @{time.time():.6f}@".ljust(200).encode()  # the size of a token's event
                writer.write(b"%x\r\n%b\r\n" % (len(chunk), chunk))
            writer.write(b"0\r\n\r\n")
    writer.close()


def stand_in(port: int) -> None:
    async def serve() -> None:
        await (await asyncio.start_server(_answer, "127.0.0.1", port, backlog=1024)).serve_forever()

    asyncio.run(serve())


async def _ask(reader: asyncio.StreamReader, writer: asyncio.StreamWriter, path: str) -> list[float]:
    """How late each chunk came."""
    head = f"POST {path} HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {KEY}\r\nContent-Length: {len(BODY)}"
    writer.write(f"{head}\r\n\r\n".encode() + BODY)
    assert b" 200 " in await reader.readuntil(b"\r\n\r\n")
    delays, rest = [], b""
    while size := int(await reader.readline(), 16):
        *events, rest = (rest + (await reader.readexactly(size + 2))[:-2]).split(b"@ ")
        delays += [time.time() - float(found[1]) for each in events if (found := _STAMP.search(each + b"@"))]
    await reader.readline()
    return delays


async def latencies(port: int) -> list[float]:
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    times = []
    for _ in range(REQUESTS):
        began = time.perf_counter()
        await _ask(reader, writer, "/")
        times.append(time.perf_counter() - began)
    writer.close()
    return times


async def streams(port: int) -> list[float]:
    async def one(number: int) -> list[float]:
        await asyncio.sleep(number / STREAMS)
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        try:
            return await _ask(reader, writer, "/stream")
        finally:
            writer.close()

    return [delay for each in await asyncio.gather(*map(one, range(STREAMS))) for delay in each]


@asynccontextmanager
async def _gateway(upstream: int) -> AsyncIterator[int]:
    with scratch() as folder, openssh(folder / "sshd", make_key(folder / "key")) as sshd:
        os.environ |= {"FLEETWARDEN_HOME": str(folder), "FLEETWARDEN_GATEWAY_KEY": KEY}
        port, pin = free_port(), subprocess.getoutput(f"ssh-keygen -lf {folder}/sshd/host_key").split()[1]
        (folder / "fleetwarden.toml").write_text(
            f'[workload]\nimage = "x"\n[ssh]\nkey_file = "key"\nuser = "{getpass.getuser()}"\n'
            f"[gateway]\nport = {port}\ninstance_port = {upstream}\n"
        )
        files = Folder("provers")
        files.write_routes({1: Route((SshAddress("127.0.0.1", sshd.port),), pin, 1.0, True)})
        process = await asyncio.create_subprocess_exec(
            FLEETWARDEN, "gateway", cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )
        try:
            async with asyncio.timeout(60):
                while not ((report := files.report()) and report.workers):
                    await asyncio.sleep(0.1)
            yield port
        finally:
            process.terminate()
            await process.wait()


def _ms(times: list[float]) -> str:
    return f"median {median(times) * 1000:.2f} ms, 99% within {quantiles(times, n=100)[-1] * 1000:.1f} ms"


async def gateway() -> list[Figure]:
    server = multiprocessing.get_context("spawn").Process(target=stand_in, args=(upstream := free_port(),))
    server.start()
    try:
        async with _gateway(upstream) as port:
            direct, through = await latencies(upstream), await latencies(port)
            plain, carried = await streams(upstream), await streams(port)
    finally:
        server.kill()
    added, sent = median(through) - median(direct), STREAMS * CHUNKS_A_SECOND * SECONDS
    return [
        Figure("A request, direct", _ms(direct)),
        Figure("Through the gateway", _ms(through), "adds under 5 ms", added < 0.005),
        Figure(f"A chunk of {STREAMS} streams, direct", f"{len(plain)} of {sent} came, {_ms(plain)}"),
        Figure(
            "Through the gateway",
            f"{len(carried)} of {sent} came, {_ms(carried)}",
            "all come, and 99% within a second",
            len(carried) == sent and quantiles(carried, n=100)[-1] < 1,
        ),
    ]
