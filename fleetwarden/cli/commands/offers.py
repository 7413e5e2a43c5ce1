"""`offers`: the market as the planner ranks it."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated

import typer

from fleetwarden.cli.options import Options, fleet_command
from fleetwarden.cli.render.tables import table
from fleetwarden.clock import SystemClock
from fleetwarden.config.environment import Secrets
from fleetwarden.config.overrides import in_force
from fleetwarden.config.settings import Settings, load_settings
from fleetwarden.console import out, print_json, say, tell
from fleetwarden.domain.directives.names import read_filter
from fleetwarden.domain.model.market import at_provider
from fleetwarden.domain.model.requirements import HostRequirements
from fleetwarden.domain.model.state import FleetState
from fleetwarden.domain.model.units import rough_duration
from fleetwarden.domain.planner.market.ranking import MarketRow
from fleetwarden.errors import InputError, Unavailable
from fleetwarden.history.costs.words import price
from fleetwarden.operations.drift import as_the_worker_has_them
from fleetwarden.operations.link import NoFleet, open_fleet
from fleetwarden.profiles import load_profile
from fleetwarden.providers.accounts import reading_accounts
from fleetwarden.providers.launch import host_requirements
from fleetwarden.providers.market import search_market
from fleetwarden.providers.offer_cache import OfferBooks

GpuOption = Annotated[list[str] | None, typer.Option(metavar="NAME", help="Only this GPU. Repeat for more.")]
CountryOption = Annotated[list[str] | None, typer.Option(metavar="CC", help="Only in this country.")]
NotCountryOption = Annotated[list[str] | None, typer.Option(metavar="CC", help="Not in this country.")]
PriceOption = Annotated[float | None, typer.Option(metavar="DOLLARS", help="At most this much an hour.")]
LimitOption = Annotated[
    int, typer.Option("--limit", "-n", metavar="N", min=1, help="How many of each list to show.")
]


@fleet_command
async def offers(
    options: Options,
    gpu: GpuOption = None,
    country: CountryOption = None,
    not_country: NotCountryOption = None,
    max_price: PriceOption = None,
    limit: LimitOption = 15,
) -> None:
    """Show the market, the cheapest per job first, and why other offers are left out. Nothing is rented."""
    wanted = replace(read_filter(gpu or (), not_country or (), country or ()), max_price=max_price)
    if max_price is not None and not max_price > 0:
        raise InputError("--max-price must be more than 0, in dollars an hour.")
    settings, state = await _fleet(options.config, options.dry_run)
    profile, clock = load_profile(settings.workload.profile), SystemClock()
    policy, needs = in_force(settings, profile, state.overrides).policy, host_requirements(settings, profile)
    async with reading_accounts(settings, Secrets()) as accounts:
        books = OfferBooks(accounts, needs, clock)
        found = await search_market(books, state, policy, wanted)
    if books.problem:
        tell(f"A provider is left out. {books.problem}")
    market, bids = found.ranked(state, policy), found.bid_prices
    ranked, left_out = market.ranked, market.left_out
    if options.as_json:
        counts = {"offers_found": len(ranked), "left_out_found": len(left_out)}
        lists = {
            name: [asdict(row) | {"price_on_a_bid": bids.get(row.offer_id)} for row in rows[:limit]]
            for name, rows in (("offers", ranked), ("left_out", left_out))
        }
        print_json({**lists, **counts, "requirements": needs})
        return
    _show(ranked, left_out, limit, profile.workload().unit, bids if policy.tuning.interruptible else {})
    say(f"\nSearched: {' and '.join(account.searches for account in accounts)}, with {_needs(needs)}.")


async def _fleet(config: Path, dry_run: bool) -> tuple[Settings, FleetState]:
    """Before the first `run` there is no fleet, and the file alone decides."""
    settings = load_settings(config)
    state = FleetState(settings.fleet.name)
    try:
        async with open_fleet(config, dry_run) as link:
            reading = await link.read()
            worker = await link.ask_worker() if reading.worker_running else None
            settings, state = as_the_worker_has_them(settings, worker), reading.state
    except NoFleet:
        pass
    except Unavailable as error:
        tell(f"This ranking knows no track records, bans or directives. {error}")
    return settings, replace(state, now=max(state.now, time.time()))


def _show(
    ranked: Sequence[MarketRow],
    left_out: Sequence[MarketRow],
    limit: int,
    unit: str,
    bids: Mapping[int, float],
) -> None:
    def first_cells(row: MarketRow) -> tuple[object, ...]:
        gpu = f"{row.num_gpus}x {row.gpu}" if row.num_gpus > 1 else row.gpu
        cells = (
            row.offer_id,
            row.machine_id,
            row.host_id or "-",
            at_provider(gpu, row.provider),
            row.country or "?",
            f"{row.price_per_hour:.2f}",
        )
        bid = bids.get(row.offer_id)
        return (*cells, f"{bid:.2f}" if bid else "-") if bids else cells

    first = ("offer", "machine", "host", "GPU", "in", "$/hr", *(["on a bid"] if bids else []))
    if ranked:
        rows = [
            (
                *first_cells(row),
                f"{row.rate:.0f}",
                price(row.cost_per_job),
                rough_duration(row.startup),
                f"{row.download_mbps:.0f}" if row.download_mbps else "-",
                row.track_record or "-",
            )
            for row in ranked[:limit]
        ]
        out.print(table((*first, "rate/hr", f"per {unit}", "startup", "Mbit/s", "record"), rows))
        say(f"Rates are estimates. The cost per {unit} includes the startup, the download and their risk.")
        if bids:
            say(f"The cost per {unit} is on demand, and so is `fleetwarden launch`.")
    else:
        say("No offer that the fleet may rent was found.")
    if left_out:
        say("\nLeft out:")
        out.print(table((*first, "why"), [(*first_cells(row), row.why_not) for row in left_out[:limit]]))
    if max(len(ranked), len(left_out)) > limit:
        say(f"In all, {len(ranked)} are ranked and {len(left_out)} left out. --limit shows more.")


def _needs(needs: HostRequirements) -> str:
    stated = needs.model_dump(mode="json", exclude_defaults=True, exclude={"volume"})
    parts = [
        f"{key} {value:g}" if isinstance(value, float) else f"{key} {value}" for key, value in stated.items()
    ]
    return f"what the workload needs ({', '.join(parts) or 'any host'})"
