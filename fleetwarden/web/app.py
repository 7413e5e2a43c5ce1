"""The routes, and the checks that every request passes."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any

from aiohttp import web
from aiohttp.typedefs import Handler
from yarl import URL

from fleetwarden.domain.views.status import status_of
from fleetwarden.web.auth import HEADERS, Access, is_foreign
from fleetwarden.web.backend import Backend
from fleetwarden.web.confirmations import Confirmation
from fleetwarden.web.forms import why_not
from fleetwarden.web.jinja import STATIC, environment
from fleetwarden.web.live import Feed, explained, is_late
from fleetwarden.web.pages.values import SPANS, Pages, Values
from fleetwarden.web.receipts import ACTIONS, Steering

PULSE = 5.0  # a page that hears nothing for a few of these says that it has lost touch
LARGEST_FORM = 64 * 1024
ID = "{id:[0-9]{1,18}}"


class _Dashboard:
    def __init__(self, backend: Backend, access: Access) -> None:
        self._backend, self._access = backend, access
        self._templates = environment(backend.redact)
        self._drawn: dict[tuple[str, int, int], str] = {}
        self.feed = Feed(backend)
        self.steering = Steering(backend, self.feed)

    def application(self) -> web.Application:
        app = web.Application(middlewares=[self._guard], client_max_size=LARGEST_FORM)
        app.on_response_prepare.append(_add_headers)
        app.add_routes(
            [
                web.get("/", self._page("fleet", Pages.fleet)),
                web.get("/agent", self._page("agent", Pages.agent)),
                web.get("/market", self._page("market", Pages.market)),
                web.get("/money", self._page("money", Pages.money)),
                web.get(f"/instance/{ID}", self._page("instance", Pages.instance)),
                web.get(f"/instance/{ID}/logs", self._page("logs", Pages.logs)),
                web.get("/changes", self._changes),
                web.post("/sign-in", self._sign_in, name="entrance"),
                web.post(f"/steer/{{action:{'|'.join(ACTIONS)}}}", self._steer),
                web.static("/static", STATIC, name="static"),
            ]
        )
        return app

    def compile_first_page(self) -> None:
        for name in ("base", "layout", "parts", "chart", "alerts", "rollout", "fleet"):
            self._templates.get_template(f"{name}.html")

    @web.middleware
    async def _guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        if is_foreign(request):
            return self._plain(403, "Refused", "This request came from another site.")
        if request.match_info.route.name in ("static", "entrance"):
            return await handler(request)
        if request.method == "GET" and "token" in request.query:
            return self._try_token(
                request, request.query["token"], request.rel_url.without_query_params("token")
            )
        if not self._access.admits(request):
            return self._html("sign_in", {"wrong": False, "back": str(request.rel_url)}, 401)
        try:
            return await handler(request)
        except web.HTTPNotFound:
            return self._plain(404, "Not found", "There is no such page.")
        except web.HTTPException:
            raise
        except Exception as error:  # an open page must go on trying
            return self._html("waiting", {"trouble": explained(error), "version": self.feed.version}, 500)

    async def _sign_in(self, request: web.Request) -> web.Response:
        form = await _form_of(request)
        return self._try_token(request, form.get("token", "").strip(), _local(form.get("back", "")))

    def _try_token(self, request: web.Request, token: str, back: URL) -> web.Response:
        if not self._access.is_token(token):
            return self._html("sign_in", {"wrong": True, "back": str(back)}, 401)
        response = _redirect(_local(str(back)))
        self._access.sign_in(request, response)
        return response

    def _page(self, name: str, values_of: Callable[..., Awaitable[Values]]) -> Handler:
        async def page(request: web.Request) -> web.Response:
            feed = self.feed
            await feed.want()
            version, fleet, past = feed.version, feed.fleet, feed.past
            if fleet is None or past is None:
                return self._html("waiting", {"trouble": feed.trouble, "version": version}, 503)
            # Many pages ask for the same at the end of a round.
            memo = (str(request.rel_url), version, int(time.monotonic()))
            if memo in self._drawn:
                return _page_of(self._drawn[memo])
            pages = Pages(self._backend, feed, fleet, past, self.steering, request.query)
            values = await values_of(pages, *map(int, request.match_info.values()))
            here, now = request.rel_url.without_query_params("sent"), self._backend.clock.now()
            receipt = self.steering.receipt(request.query.get("sent", ""), fleet.state)
            shared = {
                "page": name,
                "version": version,
                "fleet": fleet,
                "state": fleet.state,
                "policy": fleet.policy,
                "status": status_of(fleet.state),
                "past": past,
                "trouble": feed.trouble,
                "late": is_late(fleet, now),
                "now": now,
                "zone": fleet.zone,
                "unit": fleet.policy.workload.unit,
                "spans": [(span, span) for span in SPANS],
                "query": request.query,
                "here": here,
                "link": lambda **changes: _changed(here, changes),
                # Whoever reaches Temporal's UI can steer from there.
                "temporal": (lambda *_: "") if self._access.read_only else pages.temporal_link,
                "why_not": partial(why_not, fleet),
                "listed_at": next((each.at for each in past.rounds if each.listed_figures), None),
                "receipt": receipt,
            }
            text = self._render(name, shared | values)
            self._drawn = {known: old for known, old in self._drawn.items() if known[1:] == memo[1:]}
            self._drawn[memo] = text
            return _page_of(text)

        return page

    async def _steer(self, request: web.Request) -> web.Response:
        access, action, form = self._access, request.match_info["action"], await _form_of(request)
        if access.read_only:
            return self._plain(403, "Read-only", "This dashboard only shows the fleet.")
        if not (access.is_form_key(form.get("key", "")) or access.has_bearer(request)):
            return self._plain(403, "Refused", "This form is not from this dashboard. Reload the page.")
        await self.feed.want()
        outcome, back = await self.steering.carry_out(action, form), _local(form.get("back", ""))
        if isinstance(outcome, Confirmation):
            return self._html("confirm", {"asking": outcome, "action": action, "form": form, "back": back})
        return _redirect(back.update_query(sent=outcome.id) if outcome else back)

    async def _changes(self, request: web.Request) -> web.WebSocketResponse:
        """A WebSocket, since a browser keeps no more than six plain connections to a host."""
        socket = web.WebSocketResponse(heartbeat=4 * PULSE, max_msg_size=1024)
        await socket.prepare(request)

        async def tell() -> None:
            with suppress(ConnectionError):
                while True:
                    await self.feed.want()
                    await socket.send_str(str(version := self.feed.version))
                    await self.feed.change_from(version, PULSE)

        telling = asyncio.create_task(tell())
        try:
            async for _ in socket:
                pass
        finally:
            telling.cancel()
        return socket

    def _plain(self, status: int, title: str, text: str) -> web.Response:
        return self._html("plain", {"title": title, "text": text}, status)

    def _html(self, name: str, values: Values, status: int = 200) -> web.Response:
        return _page_of(self._render(name, values, status), status)

    def _render(self, name: str, values: Values, status: int = 200) -> str:
        # The key goes only into pages for those who are signed in.
        key = self._access.form_key if status == 200 and not self._access.read_only else ""
        fleet, past = self.feed.fleet, self.feed.past
        ids = {*fleet.state.instances, *past.traces} - {values.get("id")} if fleet and past else set()
        return self._templates.get_template(f"{name}.html").render(values, key=key, instance_ids=ids)


@asynccontextmanager
async def serve(backend: Backend, access: Access, host: str, port: int) -> AsyncIterator[int]:
    """Gives the port. Raises OSError if it cannot listen."""
    dashboard = _Dashboard(backend, access)
    # An access log would hold the token.
    runner = web.AppRunner(dashboard.application(), access_log=None, shutdown_timeout=0.1)
    await runner.setup()
    # Compiling takes a fifth of a first page's time. It waits, so that a worker's start is not held up.
    warming = asyncio.get_running_loop().call_later(PULSE, dashboard.compile_first_page)
    try:
        await web.TCPSite(runner, host, port).start()
        yield runner.addresses[0][1]
    finally:
        warming.cancel()
        await runner.cleanup()
        await dashboard.steering.aclose()
        await dashboard.feed.aclose()


def _page_of(text: str, status: int = 200) -> web.Response:
    return web.Response(
        text=text, status=status, content_type="text/html", headers={"Cache-Control": "no-store"}
    )


async def _add_headers(_: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(HEADERS)


async def _form_of(request: web.Request) -> dict[str, str]:
    try:
        return {name: value for name, value in (await request.post()).items() if isinstance(value, str)}
    except (ValueError, LookupError):
        raise web.HTTPBadRequest(text="The form cannot be read.") from None


def _local(address: str) -> URL:
    """A page of this dashboard, whatever was asked for."""
    ours = address.startswith("/") and address[1:2] not in ("/", "\\") and address.isprintable()
    return URL(address if ours and not address.startswith("/steer") else "/")


def _changed(here: URL, changes: dict[str, Any]) -> URL:
    query = {**here.query, **changes}
    return here.with_query({name: value for name, value in query.items() if value})


def _redirect(to: URL) -> web.Response:
    return web.Response(status=303, headers={"Location": str(to), "Cache-Control": "no-store"})
