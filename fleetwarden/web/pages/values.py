"""What each page shows, as the values for its template."""

import asyncio
import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from itertools import islice, takewhile
from typing import Any

from fleetwarden.domain.gate.directives import lowest_cap
from fleetwarden.domain.model.actions import Action
from fleetwarden.domain.model.dialogue import OperatorMessage
from fleetwarden.domain.model.instances import Stage
from fleetwarden.domain.model.messages import REFUSED
from fleetwarden.domain.model.units import DAY, HOUR
from fleetwarden.domain.views.billing import billing, rent_of
from fleetwarden.domain.views.figures import figures
from fleetwarden.domain.views.machines import standing
from fleetwarden.history.costs.breakdown import Costs
from fleetwarden.history.costs.statements import Statement
from fleetwarden.history.costs.words import cost_notes
from fleetwarden.history.store.details import snapshot_of
from fleetwarden.history.views.life import Life, life_of
from fleetwarden.history.views.report import report_on
from fleetwarden.web.backend import Backend, Fleet
from fleetwarden.web.forms import why_not
from fleetwarden.web.live import Feed, Lookup
from fleetwarden.web.pages.charts import chart_of, columns_of
from fleetwarden.web.pages.evidence import marked
from fleetwarden.web.pages.instances import CONDITIONS, chosen, rows_of
from fleetwarden.web.pages.launches import launching
from fleetwarden.web.pages.offers import chosen_offers
from fleetwarden.web.receipts import AskedQuestion, Steering
from fleetwarden.web.rounds import RoundCache

Query = Mapping[str, str]
Values = dict[str, Any]

SPANS = {"1h": HOUR, "6h": 6 * HOUR, "24h": DAY, "7d": 7 * DAY, "30d": 30 * DAY}
DECISIONS_ON_A_PAGE = 20
LOGS_EVERY = 2.0
LOGS_PATIENCE = 10.0


def span_of(query: Query) -> str:
    return query["span"] if query.get("span") in SPANS else "24h"


def _is_shown(each: Statement, show: str) -> bool:
    """By default, rounds that did more than diagnose."""
    if show == "refused":
        return any(step.result == REFUSED for step in each.steps)
    spoke = each.record is not None and (bool(each.record.said) or not each.record.finished)
    return show == "all" or spoke or any(step.action is not Action.DIAGNOSE for step in each.steps)


@dataclass(frozen=True, slots=True)
class Pages:
    """Made for one request, once the fleet has been read."""

    _backend: Backend
    _feed: Feed
    _fleet: Fleet
    _past: RoundCache
    _steering: Steering
    _query: Query

    def temporal_link(self, run_id: str = "", workflow_id: str = "") -> str:
        """Empty where the address of Temporal's UI is not known."""
        connection = self._backend.connection
        if not (connection.ui_url or "").startswith(("http://", "https://")):
            return ""
        return connection.ui_page(workflow_id or self._fleet.workflow_id, run_id)

    async def fleet(self) -> Values:
        query, span = self._query, span_of(self._query)
        await self._feed.rounds_back_to(SPANS[span])
        fleet, rounds = self._fleet, self._past.rounds
        state, budget = fleet.state, fleet.policy.limits.budget_per_hour
        shown = takewhile(lambda each: each.at >= state.now - SPANS[span], rounds)
        columns = columns_of(list(shown))
        zone, rows = fleet.zone, rows_of(state, self._past.gpu_load)
        counts = Counter(row.condition for row in rows)
        last = next((each for each in rounds if each.record), None)
        serving = [each for each in state.instances.values() if each.staying and each.stage is Stage.SERVING]
        here = {*state.instances, *(launch.instance_id for launch in state.launches)}
        gone = [t for t in self._past.traces.values() if t.id not in here and t.at >= state.now - SPANS[span]]
        return {
            "span": span,
            "serving_rent": sum(map(rent_of, serving)),
            "figures": figures(state),
            "cap": lowest_cap(state),
            "launching": launching(fleet, last.steps if last else ()),
            "capacity_chart": chart_of(columns, zone, "needed", "capacity", at_least=1),
            "spend_chart": chart_of(columns, zone, "spend", at_least=budget),
            "counts": {condition: counts[condition] for condition in CONDITIONS if counts[condition]},
            "all_rows": chosen(rows),
            "rows": chosen(rows, query.get("show", ""), query.get("sort", "")),
            "gone": sorted(gone, key=lambda trace: -trace.at),
        }

    async def instance(self, instance_id: int) -> Values:
        backend, state = self._backend, self._fleet.state
        client = backend.connection.client
        await self._feed.rounds_back_to(0)
        archive = self._past.archive()
        life: Lookup[Life | None] = await self._feed.look_up(
            ("life", instance_id), self._news_of(instance_id), lambda: life_of(archive, instance_id)
        )
        row = next((row for row in rows_of(state, self._past.gpu_load) if row.id == instance_id), None)
        values: Values = {"id": instance_id, "row": row, "life": life, "diagnosis": None}
        # Only a diagnosis of this instance can be asked for. The state has the last before history is read.
        known = {
            m.step.diagnosis_id: (m.at, m.finding, m.diagnosis_run_id)
            for m in (life.value.moments if life.value else ())
            if m.finding and m.step and m.step.diagnosis_id
        }
        if row and (last := row.instance.diagnosis):
            known.setdefault(last.id, (last.at, last.finding, ""))
        if known:
            id = self._query["diagnosis"] if self._query.get("diagnosis") in known else list(known)[-1]
            at, finding, run_id = known[id]
            snapshot = await self._feed.look_up(id, None, lambda: snapshot_of(client, id, run_id))
            sections = marked(snapshot.value, finding.citations) if snapshot.value else []
            values["diagnosis"] = {"id": id, "run_id": run_id, "at": at, "finding": finding}
            values |= {"snapshot": snapshot, "sections": sections}
        return values

    async def logs(self, instance_id: int) -> Values:
        """However many pages ask, the instance is asked once in LOGS_EVERY at most."""
        instance = self._fleet.state.instances.get(instance_id)
        if instance is None:
            return {"logs": Lookup(error="This is no longer an instance of the fleet.", done=True)}
        found = await self._feed.look_up(
            ("logs", instance_id),
            asyncio.get_running_loop().time() // LOGS_EVERY,
            lambda: self._backend.logs(instance_id, instance.host_key),
            quietly=True,
        )
        if found.task:
            await asyncio.wait([found.task], timeout=LOGS_PATIENCE)
        return {"logs": found}

    async def agent(self) -> Values:
        query = self._query
        before = int(text) if (text := query.get("before", "")).isdecimal() and len(text) < 12 else None
        await self._feed.rounds_back_to(max(SPANS.values()) if before else 0)
        older_ones = (each for each in self._past.rounds if before is None or each.number < before)
        wanted = (each for each in older_ones if _is_shown(each, query.get("show", "")))
        decisions = list(islice(wanted, DECISIONS_ON_A_PAGE))
        oldest = self._past.rounds[-1].number if self._past.rounds else 1
        older = decisions[-1].number if len(decisions) == DECISIONS_ON_A_PAGE else oldest
        talk: list[OperatorMessage | AskedQuestion] = [
            *self._fleet.state.messages,
            *self._steering.questions,
        ]
        return {
            "decisions": decisions,
            "older": older if older > 1 and older != before else None,
            "last": next((each.record for each in self._past.rounds if each.record), None),
            "talk": sorted(talk, key=lambda each: math.inf if each.at is None else each.at),
        }

    async def market(self) -> Values:
        state, policy, query = self._fleet.state, self._fleet.policy, self._query
        offers = await self._steering.market.offers(self._fleet)
        market = offers.found.ranked(state, policy)
        show = query["show"] if query.get("show") in ("left-out", "machines") else ""
        rows = market.left_out if show else market.ranked
        records = sorted(state.records.items(), key=lambda item: (not item[1].banned, -(item[1].rate or 0.0)))
        return {
            "search": offers.search,
            "why_not": partial(why_not, offers.fleet),
            "market": market,
            "bids": offers.found.bid_prices if policy.tuning.interruptible else {},
            "show": show,
            "offers": chosen_offers(rows, query.get("most", ""), query.get("sort", "")),
            "machines": [(id, record, standing(record, state.now, policy)) for id, record in records],
        }

    async def money(self) -> Values:
        span = "today" if self._query.get("span") == "today" else span_of(self._query)
        state = self._fleet.state
        now = datetime.fromtimestamp(state.now, self._fleet.zone)
        midnight = now.replace(hour=0, minute=0, second=0, microsecond=0).timestamp()

        async def read() -> Costs | None:
            report = await report_on(self._past.read_rounds(), SPANS.get(span, state.now - midnight))
            return report.costs if report else None

        found = await self._feed.look_up(("costs", span), state.round, read)
        notes = cost_notes(found.value) if found.value else []
        return {"span": span, "lookup": found, "notes": notes, "billing": billing(state, ())}

    def _news_of(self, instance_id: int) -> object:
        """Changes whenever the instance's life may have grown."""
        state = self._fleet.state
        pinned = instance_id in state.instances and state.instances[instance_id].pinned
        steered = (pinned, state.orders.get(instance_id), state.approvals.get(instance_id), state.closing)
        for each in self._past.rounds:
            changed = each.record.changed if each.record else ()
            if instance_id in changed or any(step.instance_id == instance_id for step in each.steps):
                return steered, each.number, len(each.steps)
        return steered
