"""The base of every model of a TOML table, and the types of text that tables contain."""

import re
from collections.abc import Callable
from typing import Annotated, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from protocols.settings.durations import duration
from protocols.settings.spelling import invisible_slip, trimmed

T = TypeVar("T")


def trim(value: object) -> object:
    return trimmed(value) if isinstance(value, str) else value


def lower(value: object) -> object:
    return trimmed(value).lower() if isinstance(value, str) else value


def lower_keys(table: object) -> object:
    if not isinstance(table, dict):
        return table
    lowered = {lower(key): value for key, value in table.items()}
    if len(lowered) < len(table):
        twice = next(key for key in lowered if sum(lower(other) == key for other in table) > 1)
        raise ValueError(f"{twice!r} is given twice, in different letter case or spacing")
    return lowered


def refusing(slip: Callable[[str], str | None]) -> AfterValidator:
    def check(text: str) -> str:
        if reason := slip(text):
            raise ValueError(f"{text!r} {reason}")
        return text

    return AfterValidator(check)


def _not_empty(items: tuple[T, ...]) -> tuple[T, ...]:
    if not items:
        raise ValueError("the list is empty; leave the key out, or name something")
    return items


def usable_name(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,127}", text):
        raise ValueError(f"{text!r} is not a usable name; use up to 128 letters, digits, dots, dashes and underscores")
    return text


Text = Annotated[str, Field(min_length=1, strict=True)]
Name = Annotated[str, AfterValidator(usable_name)]
LowerName = Annotated[Name, BeforeValidator(lower)]
Trimmed = Annotated[Text, BeforeValidator(trim)]
Word = Annotated[Text, BeforeValidator(lower)]
Visible = Annotated[Trimmed, refusing(invisible_slip)]
VisibleWord = Annotated[Word, refusing(invisible_slip)]
Some = Annotated[tuple[T, ...], AfterValidator(_not_empty)]
Seconds = Annotated[float, BeforeValidator(duration)]
Count = Annotated[int, Field(gt=0, strict=True)]


class Model(BaseModel):
    """A frozen TOML table, whose keys may be in any letter case and must all be known."""

    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True)

    @model_validator(mode="before")
    @classmethod
    def _any_case(cls, table: object) -> object:
        return lower_keys(table)


class Labelled(Model):
    """A table that has `labels`, by which a policy selects targets."""

    labels: Annotated[dict[Name, VisibleWord], BeforeValidator(lower_keys)] = Field(default_factory=dict)
