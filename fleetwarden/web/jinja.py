"""Templates to HTML. Every value is redacted, cleaned and escaped on its way into a page."""

import re
from collections.abc import Callable
from datetime import datetime, tzinfo
from functools import lru_cache
from pathlib import Path
from zlib import crc32

from jinja2 import Environment, PackageLoader, StrictUndefined, pass_context
from jinja2.runtime import Context
from markupsafe import Markup

from fleetwarden.domain.directives.description import describe
from fleetwarden.domain.events.orders import LONGEST_FEEDBACK, LONGEST_REASON, called_off_by_a_pin
from fleetwarden.domain.model.market import at_provider
from fleetwarden.domain.model.text import printable
from fleetwarden.domain.model.units import DAY, rough_duration
from fleetwarden.domain.views.lines import subject
from fleetwarden.history.costs import words
from fleetwarden.web.prose import in_page_words

STATIC = Path(__file__).with_name("static")
UNKNOWN = "\N{EN DASH}"


def environment(redact: Callable[[str], str]) -> Environment:
    @lru_cache(maxsize=8192)
    def clean(text: str) -> str:
        return printable(redact(text))

    def finalize(value: object) -> object:
        return value if isinstance(value, Markup | int | float) else clean(str(value))

    @pass_context
    def prose(context: Context, text: str) -> Markup:
        if "instance_ids" not in context:  # the report is a file, with no pages or buttons
            return in_page_words(clean(text), (), controls={})
        return in_page_words(clean(text), context["instance_ids"])

    templates = Environment(
        loader=PackageLoader("fleetwarden.web"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
        finalize=finalize,
    )
    templates.filters |= {
        "prose": prose,
        "at": lambda gpu, provider: at_provider(gpu, provider) if provider else gpu,
        "duration": duration,
        "number": number,
        "dollars": dollars,
        "spent": words.dollars,
        "unit_cost": lambda value: words.price(value) if value else UNKNOWN,
        "clock": clock,
        "sentence": lambda text: text[:1].upper() + text[1:],
        "author": lambda by: "fleetwarden" if by == "warden" else f"the {by}",
    }
    assets = crc32(b"".join(file.read_bytes() for file in sorted(STATIC.iterdir())))
    templates.globals |= {"subject": subject, "describe": describe, "assets": f"{assets:08x}"}
    templates.globals |= {"purposes": words.PURPOSES, "called_off_by_a_pin": called_off_by_a_pin}
    templates.globals["longest"] = {"reason": LONGEST_REASON, "message": LONGEST_FEEDBACK}
    templates.tests["showing"] = showing
    return templates


def showing(row: Markup, typed: str) -> bool:
    """Whether each typed word begins a word that the row shows. So "proven" does not find "unproven"."""
    text = Markup(row.replace(Markup("<"), Markup(" <"))).striptags() if typed else ""
    return all(re.search(rf"(?<![^\W_]){re.escape(word)}", text, re.IGNORECASE) for word in typed.split())


def duration(seconds: float) -> str:
    return f"{seconds / DAY:.0f} days" if seconds > 3 * DAY else rough_duration(seconds)


def number(value: float | None) -> str:
    return UNKNOWN if value is None else f"{value:,.0f}"


def dollars(value: float | None) -> str:
    return UNKNOWN if value is None else f"{'-' if value <= -0.005 else ''}${abs(value):,.2f}"


def clock(at: float, zone: tzinfo, pattern: str = "%d %b %H:%M") -> str:
    return datetime.fromtimestamp(at, zone).strftime(pattern)
