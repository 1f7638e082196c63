"""The references to the TOML files have exactly the keys that are read, with their types and defaults.

A heading says which tables its keys belong to: "`[targets.NAME]`" is for every target, and "`[targets.NAME]` for `ssh`"
is for those of one protocol.
"""

import tomllib
import typing
from collections import defaultdict
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, TypeAdapter

from bastion import loader
from bastion.config import notify
from bastion.config.reader import TomlReader
from bastion.connector.settings import ConnectorConfig
from tests.manual.pages import DOCS, quoted, rows, sections

TOP, SECRETS = "Top level", "Secrets"
# What the reference may call each type. A class that is not listed is parsed from a string.
NAMES = {
    "bool": {"boolean"},
    "int": {"integer", "size"},
    "float": {"duration"},
    "tuple": {"list"},
    "dict": {"table"},
    "Path": {"path"},
    "Endpoint": {"address"},
    "Secret": {"secret"},
}
SETTINGS = """
version = 1
hostnames = ["localhost"]
listen.ssh = "127.0.0.1:2222"
connectors.NAME.keys = []
"""


def bare(annotation):
    """The type without its validators, and without None."""
    if typing.get_origin(annotation) in (Annotated, typing.Union, UnionType):
        return bare(next(each for each in typing.get_args(annotation) if each is not NoneType))
    return annotation


def is_model(kind):
    return isinstance(kind, type) and issubclass(kind, BaseModel)


def with_inner_tables(heading, variant, model):
    """Yields each table's heading, the `kind` or `protocol` that it is for, and its model."""
    yield heading, variant, model
    for key, field in model.model_fields.items():
        kind, path = bare(field.annotation), key if heading == TOP else f"{heading.strip('[]')}.{key}"
        if is_model(kind) and kind.__name__ == "Secret":
            yield SECRETS, None, kind
        elif is_model(kind):
            yield from with_inner_tables(f"[{path}]", variant, kind)
        elif typing.get_origin(kind) is tuple and is_model(item := bare(typing.get_args(kind)[0])):
            yield from with_inner_tables(f"[[{path}]]", variant, item)


@pytest.fixture
def asked_for(tmp_path, monkeypatch):
    """The models that loading the files asks the reader for, so that a new table cannot be overlooked."""
    found = defaultdict(list, {"connector.toml": [(TOP, None, ConnectorConfig)]})

    def watch(method, describe):
        original = getattr(TomlReader, method)

        def watched(reader, *arguments):
            found[reader.path.name] += describe(*arguments)
            return original(reader, *arguments)

        monkeypatch.setattr(TomlReader, method, watched)

    watch("model", lambda model, table, key="": [(f"[{key}]" if key else TOP, None, model)])
    watch("entries", lambda table, key, model: [(f"[[{key}]]", None, model)])
    watch("sections", lambda table, key, by, kinds: [(f"[{key}.NAME]", *kind) for kind in kinds.items()])
    (tmp_path / "bastion.toml").write_text(SETTINGS)
    (tmp_path / "policy.toml").write_text("version = 1")
    assert [problem for problem in loader.load(tmp_path / "bastion.toml")[1] if problem.fatal] == []
    return found


def documented(page):
    """Each row of keys, with its table's heading and the variants that it is limited to."""
    for _, title, text in sections(page):
        heading, *variants = quoted(title) or [title]
        yield from ((heading, variants, row) for row in rows(text, "Key"))


def toml_values(cell):
    return [tomllib.loads(f"value = {text}")["value"] for text in quoted(cell)]


def has_type(key, cell, field, variants):
    # The registry, and not each model, has the names of the protocols.
    kind = Literal[tuple(variants)] if key == "`protocol`" else bare(field.annotation)
    if typing.get_origin(kind) is Literal:
        # The key that chooses a model is documented once, with the values of all the models.
        choices = set(typing.get_args(kind))
        return set(toml_values(cell)) == (variants if choices <= variants else choices)
    # None stands for a table that is read by itself, and checked under its own heading.
    if kind is NoneType:
        return cell in ("table", "list")
    name = getattr(typing.get_origin(kind) or kind, "__name__", "")
    return cell in NAMES.get(name, {"table" if is_model(kind) else "string"})


def has_default(cell, field):
    if field.is_required() or cell == "required":
        return field.is_required() and cell == "required"
    default = field.get_default(call_default_factory=True)
    if [cell] != [f"`{text}`" for text in quoted(cell)]:
        # A default in words describes what happens when the key has no value.
        return default in (None, (), {}) or is_model(type(default))
    adapter = TypeAdapter(Annotated[field.annotation, *field.metadata, None])
    return adapter.validate_python(toml_values(cell)[0], context=Path()) == default


@pytest.mark.parametrize("file", ["bastion.toml", "policy.toml", "connector.toml"])
def test_the_reference_agrees_with_the_models(file, asked_for):
    tables = {table for outer in asked_for[file] for table in with_inner_tables(*outer)}
    reference = list(documented(DOCS / "reference" / file.replace(".toml", "-toml.md")))
    variants = defaultdict(set)
    for heading, variant, _ in tables:
        variants[heading].add(variant)
    assert {heading for heading, _, _ in reference} == set(variants)
    assert [(heading, only) for heading, only, _ in reference if not set(only) <= variants[heading]] == []

    wrong = []
    for heading, variant, model in tables:
        own = [row for place, only, row in reference if place == heading and (not only or variant in only)]
        assert sorted(row["Key"].strip("`") for row in own) == sorted(model.model_fields), (heading, variant)
        for row in own:
            field = model.model_fields[row["Key"].strip("`")]
            typed = has_type(row["Key"], row["Type"], field, variants[heading])
            if not (typed and has_default(row["Default"], field)):
                wrong.append((heading, variant, row["Key"], field))
    assert wrong == []


def test_the_reference_names_every_event_that_a_receiver_can_ask_for():
    page = DOCS / "reference/bastion-toml.md"
    (row,) = (row for heading, _, row in documented(page) if (heading, row["Key"]) == ("[[notify]]", "`events`"))
    assert set(quoted(row["Meaning"])) == {*notify.EVENTS, notify.CHECKPOINT, notify.ALL}
