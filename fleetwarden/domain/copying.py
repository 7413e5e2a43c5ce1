"""`dataclasses.replace` for the round's hot path, where the standard one took a third of a backtest's time.

A frozen dataclass sets each field through `object.__setattr__`. This fills an unfrozen twin with the same
slots and then gives it the frozen class, which is six times as fast. It is for classes with `slots=True`
and no `__post_init__`.
"""

from collections.abc import Callable
from dataclasses import fields, make_dataclass
from functools import cache
from operator import attrgetter
from typing import TYPE_CHECKING, Any

__all__ = ["replace"]


@cache
def _twin_of(frozen: type) -> tuple[type, Callable[[Any], tuple[Any, ...]]]:
    names = [field.name for field in fields(frozen)]
    return make_dataclass(frozen.__name__, names, slots=True), attrgetter(*names)


if TYPE_CHECKING:
    from dataclasses import replace  # mypy checks the field names of this one only
else:

    def replace(old, /, **changes):
        twin, read = _twin_of(type(old))
        new = twin(*read(old))
        for name, value in changes.items():
            setattr(new, name, value)
        new.__class__ = type(old)
        return new
