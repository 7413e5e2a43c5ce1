"""`dataclasses.replace` for the round's hot path, where the standard one took a third of a backtest's time.

A frozen dataclass sets each field through `object.__setattr__`. This fills an unfrozen twin with the same
slots and then gives it the frozen class. It is for classes with `slots=True` and no `__post_init__`.
"""

from collections.abc import Callable
from dataclasses import fields, make_dataclass
from functools import cache
from typing import TYPE_CHECKING, Any

__all__ = ["replace"]


@cache
def _copier_for(frozen: type) -> Callable[[Any], Any]:
    """Written out field by field, as `dataclasses` writes its own methods: that nearly halves the time."""
    names = [field.name for field in fields(frozen)]
    scope: dict[str, Any] = {"twin": make_dataclass(frozen.__name__, names, slots=True, init=False)}
    body = ["new = twin()", *(f"new.{name} = old.{name}" for name in names), "return new"]
    exec(f"def copy(old): {'; '.join(body)}", scope)
    copy: Callable[[Any], Any] = scope["copy"]
    return copy


if TYPE_CHECKING:
    from dataclasses import replace  # mypy checks the field names of this one only
else:

    def replace(old, /, **changes):
        new = _copier_for(type(old))(old)
        for name, value in changes.items():
            setattr(new, name, value)
        new.__class__ = type(old)
        return new
