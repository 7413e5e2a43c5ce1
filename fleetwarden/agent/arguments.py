"""Types of tool arguments. They take what models tend to send, such as null for an empty text."""

from typing import Annotated

from pydantic import BeforeValidator, Field

from fleetwarden.domain.model.text import one_line


def clipped(limit: int) -> BeforeValidator:
    return BeforeValidator(lambda text: one_line(text or "", limit) if isinstance(text, str | None) else text)


def _not_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("expected an id")
    return value


def _as_list(value: object) -> object:
    if isinstance(value, str):
        return [name for name in value.split(",") if name.strip()]
    return [] if value is None else value


Id = Annotated[int, Field(gt=0, lt=2**53), BeforeValidator(_not_boolean)]
MessageId = Annotated[str, BeforeValidator(lambda id: "m" + one_line(str(id), 20).lower().removeprefix("m"))]
Reason = Annotated[str, clipped(200)]
Text = Annotated[str, Field(min_length=1), clipped(300)]
Time = Annotated[str, clipped(60)]
Flag = Annotated[bool, BeforeValidator(lambda value: False if value is None else value)]
Names = Annotated[
    tuple[Annotated[str, BeforeValidator(lambda name: one_line(str(name), 60))], ...],
    Field(max_length=20),
    BeforeValidator(_as_list),
]
