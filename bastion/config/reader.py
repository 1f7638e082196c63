"""Reads a TOML file into models, and names each mistake by its file and key."""

import difflib
import re
import tomllib
import typing
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from protocols.settings.model import Model, lower, lower_keys, trim, usable_name

MAX_FILE_BYTES = 16 * 1024 * 1024
M = TypeVar("M", bound=Model)


@dataclass(frozen=True)
class Problem:
    """A mistake in a file, or a warning about it."""

    file: str
    key: str
    message: str
    fatal: bool = True

    def __str__(self) -> str:
        return ": ".join(filter(None, (self.file, "" if self.fatal else "warning", self.key, self.message)))


def unknown(what: str, word: str, known: Iterable[str]) -> str:
    choices = sorted(known)
    if near := difflib.get_close_matches(word.lower(), choices, 1):
        return f"unknown {what} {word!r}; did you mean {near[0]!r}?"
    return f"unknown {what} {word!r}" + (f"; there are: {', '.join(choices[:20])}" if choices else "")


class TomlReader:
    """A reader of one file. It leaves out a part that has a mistake, so that the later parts are still checked."""

    def __init__(self, path: Path, problems: list[Problem]) -> None:
        self.path = path
        self._problems = problems

    def error(self, key: str, message: str) -> None:
        self._problems.append(Problem(str(self.path), key, message))

    def warn(self, key: str, message: str) -> None:
        self._problems.append(Problem(str(self.path), key, message, fatal=False))

    def content(self) -> bytes | None:
        try:
            with self.path.open("rb") as file:
                data = file.read(MAX_FILE_BYTES + 1)
        except OSError as error:
            self.error("", f"cannot be read: {error.strerror}")
            return None
        if len(data) > MAX_FILE_BYTES:
            self.error("", f"is larger than {MAX_FILE_BYTES >> 20} MB")
            return None
        return data

    def table(self, data: bytes) -> dict[str, Any] | None:
        try:
            return typing.cast(dict[str, Any], lower_keys(tomllib.loads(data.decode("utf-8-sig"))))
        except UnicodeDecodeError as error:
            self.error("", f"is not UTF-8 (byte {error.start}); save it as UTF-8")
        except (ValueError, RecursionError) as error:
            self.error("", f"is not valid TOML: {error}")
        return None

    def model(self, kind: type[M], table: object, key: str = "") -> M | None:
        try:
            return kind.model_validate(table, context=self.path.absolute().parent)
        except ValidationError as failure:
            for error in failure.errors():
                place = "".join(f"[{part + 1}]" if isinstance(part, int) else f".{part}" for part in error["loc"])
                self.error((key + place).removesuffix(".[key]").lstrip("."), _explain(kind, error))
        return None

    def subtables(self, table: dict[str, Any], key: str) -> dict[str, Any]:
        """Takes out tables like `[connectors.NAME]`, unread."""
        if isinstance(entries := table.pop(key, {}), dict):
            return entries
        self.error(key, f"write each one as [{key}.NAME]")
        return {}

    def sections(self, table: dict[str, Any], key: str, by: str, kinds: Mapping[str, type[M]]) -> dict[str, M | None]:
        """Takes out tables like `[targets.NAME]`, each read as the model that its `by` key chooses."""
        found: dict[str, M | None] = {}
        for written, entry in self.subtables(table, key).items():
            name, place = written.lower(), f"{key}.{written}"
            try:
                if usable_name(name) in found:
                    raise ValueError("is given twice, in different letter case")
                found[name] = None
                entry = lower_keys(entry)
                if not isinstance(entry, dict) or by not in entry:
                    raise ValueError(f"needs `{by}`, one of: {', '.join(kinds)}")
            except ValueError as error:
                self.error(place, str(error))
                continue
            if (kind := str(lower(entry[by]))) in kinds:
                found[name] = self.model(kinds[kind], {**entry, by: kind}, place)
            else:
                self.error(f"{place}.{by}", unknown(by, kind, kinds))
        return found

    def entries(self, table: dict[str, Any], key: str, kind: type[M]) -> tuple[M, ...]:
        """Takes out an array of tables like `[[grant]]`."""
        entries = table.pop(key, [])
        if not isinstance(entries, list):
            self.error(key, f"write each one as [[{key}]], with double brackets")
            return ()
        found = []
        for number, entry in enumerate(entries, 1):
            name = entry.get("id") if isinstance(entry, dict) else None
            found.append(self.model(kind, entry, f"{key}.{trim(name)}" if name else f"{key}[{number}]"))
        return tuple(filter(None, found))


def _explain(kind: type[BaseModel], error: Mapping[str, Any]) -> str:
    match error["type"]:
        case "extra_forbidden":
            return unknown("key", error["loc"][-1], _keys_at(kind, error["loc"][:-1]))
        case "missing":
            return "is missing"
        case "literal_error":
            choices = re.findall(r"'([^']*)'", error["ctx"]["expected"])
            return unknown("value", str(error["input"]), choices) if choices else f"must be {error['ctx']['expected']}"
        case "tuple_type":
            return 'must be a list, like ["a", "b"]'
        case "model_type" | "dict_type":
            return "must be a table"
        case "string_type":
            return "must be text, in quotes"
    return str(error["msg"]).removeprefix("Value error, ")


def _keys_at(kind: type[BaseModel], path: Iterable[str | int]) -> list[str]:
    for part in path:
        if part in kind.model_fields:
            kind = _model_in(kind.model_fields[str(part)].annotation) or kind
    return list(kind.model_fields)


def _model_in(annotation: object) -> type[BaseModel] | None:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_model_in, typing.get_args(annotation))), None)
