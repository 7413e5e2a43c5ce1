"""Tools that only read. They run within the model's turn, and nothing in them can change the fleet."""

from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated

from pydantic import BeforeValidator, Field

from fleetwarden.agent import facts, past
from fleetwarden.agent.arguments import Id, Names, Time
from fleetwarden.clients.llm.prompt import Arguments, Tool, cut_to_tokens, quoted, text_tokens
from fleetwarden.clients.llm.reply import ToolCall
from fleetwarden.domain.directives.names import read_filter
from fleetwarden.domain.model.conversation import Message
from fleetwarden.domain.model.market import Offer, OfferFilter, RankedOffer
from fleetwarden.domain.model.messages import RoundRecord
from fleetwarden.domain.model.policy import Policy
from fleetwarden.domain.model.state import FleetState
from fleetwarden.domain.planner.market.estimates import Appraiser
from fleetwarden.errors import FleetwardenError, InputError, Unavailable

MOST_LOOKUPS = 3  # in one reply
MOST_FOUND = 8


@dataclass(frozen=True, slots=True)
class Sources:
    """What the lookups read. One that is None cannot be read here."""

    market: Callable[[OfferFilter], Awaitable[Sequence[Offer]]] | None = None
    rounds: Callable[[], AsyncIterator[RoundRecord]] | None = None  # newest first


class _Search(Arguments):
    gpus: Names = ()
    not_countries: Names = ()
    max_price: Annotated[float, Field(ge=0, description="$/hr"), BeforeValidator(lambda x: x or 0)] = 0


class _Period(Arguments):
    since: Annotated[Time, Field(min_length=1, description='"6h" ago, "yesterday" or "2026-05-28 14:00"')]
    until: Time = ""


class _Instance(Arguments):
    instance_id: Id


SEARCH = Tool("search_offers", "Search the whole market. What it finds can be launched.", _Search)
SPEND = Tool("read_spend", "Past spend and jobs done: by purpose, hour and instance.", _Period)
ROUNDS = Tool("read_rounds", "What past rounds did, and why.", _Period)
LIFE = Tool("read_instance", "One instance's past, with its diagnoses.", _Instance)
HISTORY = (SPEND, ROUNDS, LIFE)


@dataclass(slots=True)
class Lookups:
    """For one reply."""

    sources: Sources
    state: FleetState
    policy: Policy
    room: int  # tokens for each result
    found: list[RankedOffer] = field(default_factory=list)
    _made: int = 0

    @staticmethod
    def takes(made: ToolCall) -> bool:
        return isinstance(made.arguments, _Search | _Period | _Instance)

    async def result(self, made: ToolCall) -> Message:
        self._made += 1
        try:
            if self._made > MOST_LOOKUPS:
                raise InputError(f"A reply may hold {MOST_LOOKUPS} searches and reads.")
            text = _fitted(await self._lines(made), self.room)
        except FleetwardenError as error:
            text = f"Not read: {quoted(str(error), 300)}"
        return Message("tool", text, call_id=made.id)

    async def _lines(self, made: ToolCall) -> list[str]:
        state, zone = self.state, self.policy.time_zone
        match made.arguments:
            case _Search() as search:
                return await self._search(search)
            case _Instance(instance_id=id):
                known = state.instances.get(id)
                now = [facts.instance_line(known, state, self.policy)] if known else []
                return [*now, *await past.life_lines(self._rounds(), id, zone)]
            case _Period(since=first, until=last):
                since = past.past_time(first, state.now, zone)
                until = min(past.past_time(last, state.now, zone), state.now)
                if since >= until:
                    raise InputError('`since` must be before `until` and now. "today" is the last midnight.')
                read = past.spend_lines if made.name == SPEND.name else past.round_lines
                return await read(self._rounds(), since, until, zone)
        raise InputError(made.problem)

    def _rounds(self) -> AsyncIterator[RoundRecord]:
        if self.sources.rounds is None:
            raise Unavailable("History cannot be read here.")
        return self.sources.rounds()

    async def _search(self, search: _Search) -> list[str]:
        if self.sources.market is None:
            raise Unavailable("The market cannot be searched here.")
        wanted = replace(read_filter(search.gpus, search.not_countries), max_price=search.max_price or None)
        offers = [offer for offer in await self.sources.market(wanted) if wanted.admits(offer.host)]
        ranked = Appraiser.of(self.state.records, self.policy).ranked(self.state, offers)
        self.found += ranked[:MOST_FOUND]
        if not ranked:
            return [f"No machine that we may rent matches ({wanted})."]
        gpus = Counter(each.offer.host.gpu_name for each in ranked).most_common(6)
        kinds = ", ".join(f"{count} {quoted(name, 24)}" for name, count in gpus)
        lines = [facts.offer_line(each, self.policy) for each in ranked[:MOST_FOUND]]
        return [f"{len(ranked)} machines match: {kinds}. The cheapest per job:", *lines]


def _fitted(lines: Sequence[str], room: int) -> str:
    kept: list[str] = []
    for line in lines:
        if kept and text_tokens(line) >= room:
            return "\n".join([*kept, f"({len(lines) - len(kept)} more not shown; ask for less)"])
        kept.append(cut_to_tokens(line, room))
        room -= text_tokens(kept[-1]) + 1
    return "\n".join(kept)
