"""Works out whose data an action asks for and returns, for `audit subject`."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

import orjson

from bastion.audit.subjects import IDENTIFYING, IMPERSONAL, How, SubjectCollector, SubjectHasher, SubjectHashes
from bastion.gate.session_log import Wording
from bastion.masking.identifiers import addresses_in, cpfs_in, may_hide_a_cpf
from bastion.masking.rows import RowMasker
from bastion.policy.snapshot import ConfigSnapshot
from protocols.contract import Action, Cells, Column

# The data that these verbs carry is never inspected, so it could be anyone's.
_UNREAD = frozenset({"download", "forward", "connect", "portforward"})
# A field for an address may hold `Name <address>`, or several.
_BESIDE_AN_ADDRESS = b" <,;:"


def asked(action: Action, wording: Wording, snapshot: ConfigSnapshot, hasher: SubjectHasher) -> list[SubjectHashes]:
    # A text that is logged as it came has no value in it, which spares nearly all of them a second search.
    texts = [whole for whole, logged in zip(action.arguments, wording.arguments, strict=True) if whole != logged]
    if (text := action.command or action.text) != wording.text:
        texts.append(text)
    if not (texts or action.sought):
        return []
    collector = SubjectCollector(hasher)
    for name, value in action.sought:
        if name in IDENTIFYING or name in snapshot.policy.subjects:
            items = value[1:-1].split(",") if value[:1] + value[-1:] == "{}" else [value]
            collector.add("asked", name, (item.strip('"').encode(errors="replace") for item in items))
    for data in (text.encode(errors="replace") for text in texts):
        for start, end, kind in snapshot.redactor.find(data):
            if kind in IDENTIFYING:
                collector.add("asked", kind, [data[start:end]])
    return collector.take()


def in_rows(
    collector: SubjectCollector,
    rows: RowMasker,
    columns: Sequence[Column],
    cells: Sequence[Cells],
    sought: Collection[int],
) -> None:
    """For the rows that `rows` has just masked. `sought` is from `sought_columns`."""
    known: set[int] = set()
    everyone = False
    for place, column in enumerate(columns):
        there = cells[place]
        if name := column.subject or (None if column.derived else min(column.kinds & IDENTIFYING, default=None)):
            collector.add("returned", name, there)
            everyone = everyone or all(there)
            known.update(() if everyone else (row for row, cell in enumerate(there) if cell))
            joined = b"\n".join(filter(None, there)) if "email" in column.kinds else b""
            if any(mark in joined for mark in _BESIDE_AN_ADDRESS):
                collector.add("returned", "email", addresses_in(joined))
        elif column.subject_keys or column.derived or column.paths:
            known.update(row for row, cell in enumerate(there) if cell and _in_cell(collector, column, cell))
        for kind in IDENTIFYING if rows.spans.get(place) and not column.derived else ():
            found = [(row, span) for row, spans in rows.spans[place].items() for span in spans if span[2] == kind]
            collector.add("returned", kind, ((there[row] or b"")[start:end] for row, (start, end, _) in found))
            known.update(row for row, _ in found)
    if rows.found and not everyone:
        others = [Column() if place in sought else column for place, column in enumerate(columns)]
        if rows.locate(frozenset(rows.found) - IMPERSONAL, others, cells)[0] - known:
            collector.unattributed()


def _in_cell(collector: SubjectCollector, column: Column, cell: bytes) -> bool:
    """Notes whom a computed value or a document names, before it is masked. Returns whether its owner is certain.

    An address leaves a doubt, since `name || email` also looks like one. So does a short number, which may be no CPF.
    """
    named = list(_under_keys(cell, dict(column.subject_keys))) if column.subject_keys else []
    for name in {name for name, _ in named}:
        collector.add("returned", name, (value for other, value in named if other == name))
    keyed = bool(named) and all(value for _, value in named)
    kinds = column.kinds.union(kind for _, kind in column.paths)
    if not kinds:
        return keyed
    cpfs = cpfs_in(cell, shortened="cpf" in kinds)
    collector.add("returned", "cpf", cpfs)
    collector.add("returned", "email", addresses_in(cell))
    return keyed or (any(len(cpf) >= 11 for cpf in cpfs) and not may_hide_a_cpf(cell))


def _under_keys(cell: bytes, names: Mapping[str, str]) -> Iterator[tuple[str, bytes | None]]:
    """The subject fields in a document. None for a key inside an object that has it too, which may be anything's."""
    try:
        pending = [(orjson.loads(cell), "", frozenset[str]())] if cell[:1] in b"[{" else []
    except orjson.JSONDecodeError:
        return
    while pending:
        part, path, outer = pending.pop()
        if isinstance(part, list):
            pending += [(item, path, outer) for item in part]
        elif isinstance(part, dict):
            inside = {f"{path}.{key.lower()}": value for key, value in part.items()}
            own = {name: inside[at] for keys, name in names.items() for at in inside if at.endswith(f".{keys}")}
            for name, value in own.items():
                if type(value) in (str, int) and value != "":
                    yield name, None if name in outer else str(value).encode()
            pending += [(value, at, outer.union(own)) for at, value in inside.items() if isinstance(value, list | dict)]


def sought_columns(action: Action, subjects: Collection[str]) -> set[int]:
    """The columns whose values are all of people whom the action's own event names as asked for."""
    # A parameter in a binary format that is not understood comes as its bytes, or as their number in brackets.
    unreadable = {name for name, value in action.sought if not value.isprintable() or value.startswith("(")}
    names = {name for name, _ in action.sought if name in IDENTIFYING or name in subjects} - unreadable
    return {place for place, name in action.confined if name in names}


def in_stream(collector: SubjectCollector, identifiers: dict[str, list[bytes]], how: How = "returned") -> None:
    for kind, values in identifiers.items():
        if values:
            collector.add(how, kind, values)
            values.clear()


def at_end(collector: SubjectCollector, action: Action) -> None:
    """A condition on a masked value tells of everyone whom it tests, whether or not their rows are returned."""
    if action.filters - IMPERSONAL or any(pair.verb in _UNREAD or pair.verb == "opaque" for pair in action.pairs):
        collector.unattributed()


def is_nameless(kinds: Iterable[str]) -> bool:
    """Whether any of these kinds is personal, and yet identifies nobody."""
    return bool(set(kinds) - IMPERSONAL - IDENTIFYING)
