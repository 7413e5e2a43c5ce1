"""Where HAProxy sends a request that is too large. By itself it would hang up before the client can read."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from aiohttp import web


@asynccontextmanager
async def sink(folder: Path, max_body_mb: int) -> AsyncIterator[None]:
    async def refuse(request: web.BaseRequest) -> web.Response:
        await request.release()
        message = (
            f"The request is larger than gateway.max_body_mb, which is {max_body_mb} MB."
            if request.content_length
            else "A request that is larger than 1 MB needs a Content-Length."
        )
        return web.json_response({"error": {"message": message, "code": 413}}, status=413)

    server = web.Server(refuse, handler_cancellation=True, access_log=None, auto_decompress=False)
    runner = web.ServerRunner(server, shutdown_timeout=1.0)
    await runner.setup()
    try:
        await web.UnixSite(runner, folder / "sink").start()
        yield
    finally:
        await runner.cleanup()
