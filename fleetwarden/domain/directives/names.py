"""GPUs and countries as people name them."""

import re
import unicodedata
from collections.abc import Iterable
from functools import cache
from importlib.resources import files

from fleetwarden.domain.model.market import OfferFilter
from fleetwarden.domain.model.text import one_line
from fleetwarden.errors import InputError

MOST_NAMES = 50

# As providers' clients spell them, since a search takes only exact names. Any other is sent as it was typed.
GPUS = (
    *(f"RTX {model}" for model in (3060, 3070, 3080, 3090, 4060, 4070, 4080, 4090, 5060, 5070, 5080, 5090)),
    *(f"RTX {model} Ti" for model in (2080, 3060, 3070, 3080, 3090, 4060, 4070, 5060, 5070)),
    *(f"RTX {model}" for model in ("4070S", "4080S", "4090D", "5000Ada", "6000Ada")),
    *(f"RTX A{model}" for model in (2000, 4000, 4500, 5000, 6000)),
    *("RTX PRO 6000 S", "RTX PRO 6000 WS", "A10", "A40", "L4", "L40", "L40S", "Tesla T4", "Tesla V100"),
    *("A100 PCIE", "A100 SXM4", "H100 NVL", "H100 PCIE", "H100 SXM", "H200", "H200 NVL", "B200"),
)
# Names in common use that tzdata's table of countries lacks.
_OTHER_COUNTRY_NAMES = {
    "AE": ("UAE",),
    "CN": ("People's Republic of China", "PRC"),
    "CZ": ("Czechia",),
    "GB": ("UK", "United Kingdom", "Great Britain"),
    "KR": ("Republic of Korea",),
    "MO": ("Macao",),
    "RU": ("Russian Federation",),
    "TR": ("Türkiye",),
    "US": ("USA", "United States of America"),
    "VN": ("Viet Nam",),
}


def read_filter(
    gpus: Iterable[str], not_countries: Iterable[str], countries: Iterable[str] = ()
) -> OfferFilter:
    """Each item may hold several names with commas between them."""
    names = dict.fromkeys(name for typed in items(gpus) for name in gpu_names(typed))
    banned, only = (tuple(sorted(set(map(country_code, items(each))))) for each in (not_countries, countries))
    return OfferFilter(tuple(names) or None, banned, only or None)


def gpu_names(typed: str) -> list[str]:
    """ "5090" is the RTX 5090, and "H100" is every kind of H100."""
    name = " ".join(typed.replace("_", " ").split())
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9 .-]{0,39}", name):
        raise InputError(f'"{one_line(typed, 40)}" is not the name of a GPU. Write it like "RTX 5090".')
    for key in (_gpu_key(name), _gpu_key(name).removesuffix("s")):
        exact = [gpu for gpu in GPUS if _gpu_key(gpu) == key]
        family = [gpu for gpu in GPUS if _gpu_key(gpu.rpartition(" ")[0]) == key]
        if key and (exact or family):
            return exact or family
    return [name]


def provider_names(typed: Iterable[str]) -> tuple[str, ...]:
    """ "RunPod" is runpod, and "vast.ai" is vast."""
    return tuple(
        dict.fromkeys(one_line(name, 40).lower().removesuffix(".ai") for name in items(typed) if name)
    )


def country_code(typed: str) -> str:
    codes = _countries().get(_country_key(typed), set())
    if len(codes) == 1:
        return min(codes)
    problem = f"could be {' or '.join(sorted(codes))}" if codes else "is not a country"
    raise InputError(f'"{one_line(typed, 40)}" {problem}. Give its two-letter code, such as CN or US.')


@cache
def _countries() -> dict[frozenset[str], set[str]]:
    """The codes that each name can mean. The table's "Korea (South)" is also "South Korea" and "Korea"."""
    table = files("tzdata").joinpath("zoneinfo/iso3166.tab").read_text(encoding="utf-8")
    codes: dict[frozenset[str], set[str]] = {}
    for code, name in re.findall(r"(?m)^([A-Z]{2})\t(.+)$", table):
        for each in (code, name, name.partition("(")[0], *_OTHER_COUNTRY_NAMES.get(code, ())):
            codes.setdefault(_country_key(each), set()).add(code)
    return codes


def _country_key(name: str) -> frozenset[str]:
    """Its words in any order, without accents and punctuation."""
    letters = re.sub(r"[^\w\s-]", "", unicodedata.normalize("NFKD", name.lower()))
    return frozenset(letters.replace("saint", "st").replace("-", " ").split()) - {"the", "and"}


def items(typed: Iterable[str]) -> list[str]:
    found = [item.strip() for each in typed for item in each.split(",")]
    if len(found) > MOST_NAMES:
        raise InputError(f"The limit is {MOST_NAMES} names.")
    return found


def _gpu_key(name: str) -> str:
    return re.sub(r"nvidia|geforce|tesla|rtx|[^a-z0-9]", "", name.lower())
