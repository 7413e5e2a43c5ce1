"""vast.ai as a `Provider`, whose docstrings are the contract of each method here."""

from collections.abc import Callable, Sequence
from functools import partial

from fleetwarden.clients.provider import NOT_SENT, LaunchSpec, Listed, Unreadable, UnreadableRow
from fleetwarden.clock import Clock
from fleetwarden.config.settings import VastSettings
from fleetwarden.domain.model.actions import Outcome, Result
from fleetwarden.domain.model.market import Offer, is_ours
from fleetwarden.domain.model.requirements import HostRequirements
from fleetwarden.domain.model.text import one_line, printable
from fleetwarden.errors import AccessDenied, FleetwardenError, Unavailable
from fleetwarden.providers.vast import transport as api
from fleetwarden.providers.vast.listing import PAGE_SIZE, BrokenListing, Listing, is_fleet_label
from fleetwarden.providers.vast.replies import VastReply
from fleetwarden.providers.vast.rows import label_of, parse_instance
from fleetwarden.providers.vast.search import quota_exceeded, search_body, usable_offers
from fleetwarden.providers.vast.transport import ApiCall, Endpoint, Transport
from fleetwarden.providers.vast.values import Row, mapping, number, text, whole

LISTING_TRIES = 2  # an instance that comes or goes between two pages spoils one honest listing
DESTROY_TRIES = 3
DESTROY_SETTLES = 2.0
LOG_LINES = 500
LOG_BYTES = 64 * 1024
LOG_POLLS = 30
LOG_POLL_GAP = 0.3
STALE_LOG_POLLS = 3

LOST_BID = "the bid lost at once, which leaves a stopped instance"


class VastClient:
    def __init__(
        self,
        settings: VastSettings,
        api_key: str,
        clock: Clock,
        *,
        read_only: bool = False,
        redact: Callable[[str], str] = str,
    ) -> None:
        """The provider knows the instances' secrets, and any error may quote them: `redact` hides those."""
        self.rows_searched = 0  # what the provider's daily quota counts
        self.others: list[Listed] | None = None  # not the fleet's, at the last `list_fleet`, if known
        self._crowded = False
        self._settings = settings
        self._api_key = api_key.strip()
        self._clock = clock
        self._read_only = read_only
        self._can_filter = True
        self._api = Transport(settings, api_key, clock, redact)

    async def aclose(self) -> None:
        await self._api.aclose()

    async def list_fleet(self, fleet_name: str) -> list[Listed | Unreadable]:
        ours = partial(is_ours, fleet_name=fleet_name)
        rows = await self._list(ours, by_label=True)
        rest = (self._read(row) for row in rows if not ours(label_of(row)))
        self.others = None if self._crowded else [each for each in rest if isinstance(each, Listed)]
        return [self._read(row) for row in rows if ours(label_of(row))]

    async def list_labelled(self, labels: Sequence[str]) -> list[Listed | Unreadable]:
        """By a filter on the labels, or from the whole listing once the provider has refused that."""
        try:
            rows = await (
                self._labelled(labels, ApiCall(), counted=False)
                if self._can_filter
                else self._list(labels.__contains__, by_label=False)
            )
        except BrokenListing as broken:
            raise self._api.unavailable(api.LIST, f"the listing cannot be trusted, as {broken}") from None
        return [self._read(row) for row in rows if label_of(row) in labels]

    async def list_instances(self) -> list[Listed]:
        """The whole account or an error, never a part of it."""
        found = [self._read(row) for row in await self._list(is_fleet_label, by_label=False)]
        for each in found:
            if isinstance(each, Unreadable) and is_fleet_label(each.label):
                raise self._api.unavailable(api.LIST, f"{one_line(each.label, 100)} has no id or no price")
        return [each for each in found if isinstance(each, Listed)]

    async def show(self, instance_id: int) -> Listed | None:
        row = await self._row(instance_id, ApiCall())
        if row is None:
            return None
        if listed := parse_instance(row, self._clock.now(), self._api_key):
            return listed
        raise UnreadableRow(
            f"vast.ai shows instance {instance_id} without a price. Look at it in the console."
        )

    async def search(self, requirements: HostRequirements) -> list[Offer]:
        reply = await self._api.request(api.SEARCH, ApiCall(), body=search_body(requirements, self._settings))
        if reply.out_of_searches:
            raise quota_exceeded(reply, self._clock.now())
        rows = reply.body.get("offers")
        if not reply.ok or not isinstance(rows, list):
            raise self._api.failure(api.SEARCH, reply)
        self.rows_searched += len(rows)
        return usable_offers(rows, requirements, self._settings)

    async def credit(self) -> float:
        """Dollars. Funds are in `credit`, and a debt in `balance`."""
        reply = await self._api.request(api.BALANCE, ApiCall())
        parts = [_signed(reply.body[key]) for key in ("credit", "balance") if reply.body.get(key) is not None]
        if not reply.ok or not parts or None in parts:
            raise self._api.failure(api.BALANCE, reply)
        return sum(part or 0.0 for part in parts)

    async def create(self, offer_id: int, label: str, spec: LaunchSpec) -> Outcome:
        if self._read_only:
            return NOT_SENT
        call = ApiCall()
        try:
            reply = await self._api.request(api.CREATE, call, offer_id, body=_create_body(label, spec))
        except FleetwardenError as error:
            return _without_reply(error, call)
        contract = reply.body.get("new_contract")
        if instance_id := whole(contract):  # it bills, even with `success: false`
            lost = spec.bid is not None and reply.body.get("success") is False
            return Outcome(Result.DONE, LOST_BID if lost else "", instance_id=instance_id)
        call.in_doubt |= bool(contract)
        secrets = [*_secrets_of(spec), text(reply.body.get("instance_api_key"))]
        return Outcome(_result_of_failure(reply, call), self._api.describe(reply, secrets))

    async def stop(self, instance_id: int) -> Outcome:
        return await self._change(api.SET_STATE, instance_id, {"state": "stopped"})

    async def start(self, instance_id: int) -> Outcome:
        return await self._change(api.SET_STATE, instance_id, {"state": "running"})

    async def reboot(self, instance_id: int) -> Outcome:
        return await self._change(api.REBOOT, instance_id, {})

    async def relabel(self, instance_id: int, label: str) -> Outcome:
        return await self._change(api.SET_STATE, instance_id, {"label": label})

    async def destroy(self, instance_id: int) -> Outcome:
        """DONE once a read shows that it is gone, whatever the request itself was answered."""
        if self._read_only:
            return NOT_SENT
        call = ApiCall()
        for attempt in range(DESTROY_TRIES):
            try:
                await self._api.pause(attempt * DESTROY_SETTLES, api.DESTROY, call)
                answer = await self._ask_to_destroy(instance_id, call)
                if await self._row(instance_id, call) is None:
                    return Outcome(Result.DONE)
            except FleetwardenError as error:
                return Outcome(Result.UNKNOWN, str(error))
        return Outcome(Result.UNKNOWN, f"The provider still shows it. Its last answer: {answer}")

    async def logs(self, instance_id: int) -> str:
        if self._read_only:
            raise Unavailable("A dry run does not ask for logs: the provider would publish them.")
        call = ApiCall()
        reply = await self._api.request(api.LOGS, call, instance_id, body={"tail": str(LOG_LINES)})
        url = text(reply.body.get("result_url"))
        if not reply.ok or not url:
            raise self._api.failure(api.LOGS, reply)
        content = await self._await_upload(instance_id, url, call)
        if len(content) == LOG_BYTES:  # the cut may have split a secret, which redaction would then miss
            content = content.partition(b"\n")[2] or content
        return self._api.hide_key(printable(content.decode(errors="replace")))

    async def attach_key(self, instance_id: int, public_key: str) -> None:
        if self._read_only:
            return
        reply = await self._api.request(
            api.ATTACH_KEY, ApiCall(), instance_id, body={"ssh_key": public_key.strip()}
        )
        if not reply.ok and not (reply.status == 200 and "already" in reply.message.lower()):
            raise self._api.failure(api.ATTACH_KEY, reply)

    async def _list(self, concerns: Callable[[str], bool], *, by_label: bool) -> list[Row]:
        """The account's rows. With `by_label`, those of a crowded account may be only ours."""
        call = ApiCall()
        for _ in range(LISTING_TRIES):
            try:
                listing = Listing(concerns)
                await self._add_page(listing, call)
                self._crowded = listing.crowded
                if by_label and listing.crowded and self._can_filter:
                    return await self._labelled(sorted(listing.counted_labels), call, counted=True)
                return await self._remaining_pages(listing, call)
            except BrokenListing as broken:
                cause = f"the listing cannot be trusted, as {broken}"
        raise self._api.unavailable(api.LIST, cause)

    async def _labelled(self, labels: Sequence[str], call: ApiCall, *, counted: bool) -> list[Row]:
        """A page's worth of labels at a time, which keeps the address short."""
        rows: list[Row] = []
        for start in range(0, len(labels), PAGE_SIZE):
            some = labels[start : start + PAGE_SIZE]
            found = await self._remaining_pages(Listing(some.__contains__, some, counted=counted), call)
            rows += (row for row in found if row.get("label") in some)
        return rows

    async def _remaining_pages(self, listing: Listing, call: ApiCall) -> list[Row]:
        while not listing.complete:
            await self._add_page(listing, call)
        return listing.rows

    async def _add_page(self, listing: Listing, call: ApiCall) -> None:
        reply = await self._api.request(api.LIST, call, query=listing.next_query())
        if reply.code == "invalid_token":
            raise BrokenListing("the provider refused its own page token")
        if listing.only and reply.status == 400:
            self._can_filter = False
            raise BrokenListing("the provider refused a filter on labels")
        if not reply.ok:
            raise self._api.failure(api.LIST, reply)
        listing.add(reply.body)

    def _read(self, row: Row) -> Listed | Unreadable:
        listed = parse_instance(row, self._clock.now(), self._api_key)
        return listed or Unreadable(label_of(row), whole(row.get("id")))

    async def _row(self, instance_id: int, call: ApiCall) -> Row | None:
        reply = await self._api.request(api.SHOW, call, instance_id, query={"owner": "me"})
        if reply.code == "no_such_instance" and reply.refused:
            return None
        if reply.ok and "instances" in reply.body:
            found = reply.body["instances"]
            if found in (None, []):
                return None
            for row in map(mapping, found if isinstance(found, list) else [found]):
                if whole(row.get("id")) == instance_id:
                    return row
        raise self._api.failure(api.SHOW, reply)

    async def _change(self, endpoint: Endpoint, instance_id: int, body: Row) -> Outcome:
        if self._read_only:
            return NOT_SENT
        call = ApiCall()
        try:
            reply = await self._api.request(endpoint, call, instance_id, body=body)
        except FleetwardenError as error:
            return _without_reply(error, call)
        if reply.ok and reply.body.get("success"):
            return Outcome(Result.DONE)
        queued = reply.code == "resources_unavailable" and body.get("state") == "running"
        return Outcome(
            Result.QUEUED if queued else _result_of_failure(reply, call), self._api.describe(reply)
        )

    async def _ask_to_destroy(self, instance_id: int, call: ApiCall) -> str:
        """The answer in words. It proves nothing either way."""
        try:
            reply = await self._api.request(api.DESTROY, call, instance_id, body={})
        except Unavailable as error:
            return str(error)
        if reply.denied:
            raise AccessDenied(self._api.describe(reply))
        return self._api.describe(reply)

    async def _await_upload(self, instance_id: int, url: str, call: ApiCall) -> bytes:
        """The file at the first look may be an earlier upload, so the host gets a moment to replace it."""
        looks: list[bytes | None] = []
        for _ in range(LOG_POLLS):
            await self._api.pause(LOG_POLL_GAP, api.LOGS, call)
            content = await self._api.download_end(url, LOG_BYTES, call)
            looks.append(content)
            if content is not None and (content != looks[0] or len(looks) >= STALE_LOG_POLLS):
                return content
        raise Unavailable(f"The host of instance {instance_id} did not upload its log. Try again later.")


def _create_body(label: str, spec: LaunchSpec) -> Row:
    return {
        "client_id": "me",
        "image": spec.image,
        "env": {**spec.env, **{f"-p {port}:{port}": "1" for port in spec.ports}},  # as Docker flags
        "price": spec.bid,  # any number makes it interruptible
        "disk": spec.disk_gb,
        "label": label,
        "onstart": spec.onstart or None,
        "image_login": spec.image_login,
        "cancel_unavail": True,
        "runtype": "ssh_direc ssh_proxy",  # the provider's own spelling
    }


def _secrets_of(spec: LaunchSpec) -> list[str]:
    """The secrets of a launch, and their lines and words, since an error may quote only one of those."""
    values = [spec.onstart, spec.image_login or "", *spec.env.values()]
    lines = [line.strip() for value in values for line in value.splitlines()]
    return [*values, *lines, *(spec.image_login or "").split()]


def _without_reply(error: FleetwardenError, call: ApiCall) -> Outcome:
    return Outcome(Result.UNKNOWN if call.in_doubt else Result.DECLINED, str(error))


def _result_of_failure(reply: VastReply, call: ApiCall) -> Result:
    if call.in_doubt:
        return Result.UNKNOWN
    if reply.no_credit:
        return Result.NO_CREDIT
    return Result.DECLINED if reply.refused else Result.UNKNOWN


def _signed(value: object) -> float | None:
    digits = str(value)
    size = number(digits.removeprefix("-"))
    return -size if size and digits.startswith("-") else size
