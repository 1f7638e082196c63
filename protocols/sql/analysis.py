"""What is known of one statement before it runs. A dialect works it out, and its handler acts on it."""

import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal, Self

from protocols.contract import Action, Cells, Column, FieldMasks, RoughType, SessionView
from protocols.contract.tables import TableRename, TableUse
from protocols.sql import ir
from protocols.sql.detection.result import Detection
from protocols.sql.edits import REFUSAL, PendingEdit
from protocols.sql.lineage import Lineage
from protocols.sql.messages import without_commented_values, without_values
from protocols.sql.provisos import Proviso
from protocols.sql.schema import NOT_HARMLESS
from protocols.sql.stored import LazyCells, Literals, PlannedWrite, pick, values_of, writes_of
from protocols.transport.copying import fast_replace
from protocols.transport.scanning import search

# What a `Write` that is "empty" or "drop" comes to on some server, in its present transaction.
Removals = Mapping[str, Literal["delete", "empty"]]
WireForm = Literal["text", "json", "array", "nested", "other", "long"]
_UNKNOWN = Column(kinds=frozenset({"unknown"}), derived=True)
# How pg_dump, \copy and mysqldump read a table.
_DUMP = re.compile(r"\s*(copy\s+[^\s(]|declare _pg_dump_cursor|select /\*!40001 sql_no_cache)", re.IGNORECASE)
_PASSWORD = re.compile(r"password|identified", re.IGNORECASE)
_LONGEST_ARGUMENT = 1024
_MOST_ARGUMENTS = 1000


@dataclass(frozen=True)
class Analysis:
    """A statement's action, with the masks of its result and what each execution needs to complete that action."""

    # Its `text` has stars for the literals that are bound for masked columns. Its `command` is whole.
    action: Action
    # The columns of the result, in order. None if they are not known.
    columns: tuple[Column, ...] | None = None
    # The parameters (from 1) that are bound for masked columns. None means all of them.
    hidden_parameters: frozenset[int] | None = frozenset()
    # It involves a table with a masked column, or is not understood, so errors and notices may quote masked values.
    sensitive: bool = False
    # As `Action.sought`, with the number of a parameter in place of each value.
    sought_parameters: tuple[tuple[str, int], ...] = ()
    # What it stores, how far its edits in place reach, and how to get the text of its literals.
    stored: tuple[PlannedWrite, ...] = ()
    pending_edits: tuple[PendingEdit, ...] = ()
    literals: Literals = field(default=lambda places: {}, repr=False, compare=False)
    # What it does with detected columns, if any are looked for.
    detection: Detection | None = None
    provisos: tuple[Proviso, ...] = ()
    # Columns are being detected, even if there was nothing to follow in this statement.
    detects: bool = False
    # What it renames that has a mask. `RenameFollower.declare` must hear of it first.
    renames: tuple[tuple[TableUse, TableRename], ...] = ()

    @classmethod
    def of(cls, lineage: Lineage, text: str, command: str, literals: Literals, *, hide_all: bool, **own: Any) -> Self:
        """With `hide_all`, every parameter is hidden. `own` has the fields that a dialect's subclass adds."""
        doubt = lineage.doubt or lineage.unread_routines
        action = Action(
            lineage.pairs,
            without_commented_values(text, lineage.masked_columns),
            command,
            read_only=not doubt and all(pair.verb == "select" for pair in lineage.pairs),
            understood=not doubt,
            doubt=doubt,
            kept_read_only=bool(lineage.unread_routines) and not lineage.doubt,
            touches=lineage.touches,
            leak=lineage.leak,
            filters=lineage.filters,
            exposes=lineage.exposes,
            dumps=_DUMP.match(command) is not None,
            sought=sought_values(lineage, literals),
            confined=lineage.confined,
        )
        numbers = frozenset(each.number for each in lineage.hidden if isinstance(each, ir.Parameter))
        hidden, sensitive = None if hide_all else numbers, lineage.sensitive or bool(lineage.doubt)
        own |= {"provisos": lineage.provisos}
        sought = tuple((name, part.number) for name, part in lineage.sought if isinstance(part, ir.Parameter))
        own["renames"] = () if lineage.doubt else lineage.renamed_tables
        return cls(
            action, lineage.columns, hidden, sensitive, sought, lineage.stored, lineage.pending_edits, literals, **own
        )

    @property
    def changes_rows(self) -> bool:
        return any(pair.verb in ("insert", "update", "delete", "truncate") for pair in self.action.pairs)

    def may_quote_masked(self, view: SessionView) -> bool:
        """Whether the server could quote a masked value while it runs. Cascades and triggers may reach any table."""
        return self.sensitive or (self.changes_rows and bool(view.fields.masked))

    def is_forbidden_opaque(self, view: SessionView) -> bool:
        """Whether the gate will refuse it for not being understood, so that the server should not even parse it."""
        is_opaque = not (self.action.understood or self.action.kept_read_only)
        return view.requires_analysis and is_opaque and not view.allows("opaque")

    def needs_write_check(self, view: SessionView) -> bool:
        if not ((self.stored or self.pending_edits) and view.guards_writes):
            return False
        # The gate looks at the writes of a statement that it refuses only if that is for a leak.
        return bool(self.action.leak or self.action.filters or self.provisos) or not self.is_forbidden_opaque(view)

    def masks_for(self, count: int) -> Sequence[Column]:
        """The masks of a result that has `count` columns. When in doubt, everything is masked."""
        if self.columns is not None and len(self.columns) == count:
            return self.columns
        return [_UNKNOWN if self.sensitive else Column()] * count

    def with_detected(self, columns: Sequence[Column], names: Sequence[str] | None = None) -> Sequence[Column]:
        return self.detection.applied(columns, names) if self.detection else columns

    @property
    def checks_stored_rows(self) -> bool:
        """Whether it may try a table's rows against an index, a constraint or a type. Those are not followed."""
        return any(pair.verb in ("create", "alter", "maintain") for pair in self.action.pairs)

    def without_detected(self, message: str) -> str:
        """A server's message, without the values in it that may be those of detected columns."""
        if self.detects and self.checks_stored_rows:
            return without_values(message, None, self.action.command or "")
        involved = self.detection.involved if self.detection else ()
        return without_values(message, involved, self.action.command or "") if involved else message

    def work(self, values: Iterable[bytes | None]) -> int:
        """The work of `bound` and `with_writes`, as a size for `offload`."""
        scanned = len(self.action.command or "") if self.stored or self.pending_edits else 0
        return 4 * scanned + sum(len(value or b"") + 32 for value in values)

    def bound(self, values: Cells, sent: Sequence[object]) -> Action:
        """The action of one execution. `values` are its parameters as text, and `sent` is exactly how they came."""
        action = self.action
        for proviso in self.provisos:
            if not (0 < proviso.parameter.number <= len(values) and self.meets(proviso, values, sent)):
                action = replace(action, leak=action.leak or proviso.refusal, filters=action.filters | proviso.kinds)
        sought = [(name, value) for name, at in self.sought_parameters for value in values[at - 1 : at] if value]
        return fast_replace(
            action,
            arguments=self._arguments(values[:_MOST_ARGUMENTS], _LONGEST_ARGUMENT),
            exact=(*action.exact, *sent),
            sought=(*action.sought, *((name, value.decode(errors="replace")) for name, value in sought)),
            in_full=partial(self._arguments, values, sys.maxsize),
        )

    def meets(self, proviso: Proviso, values: Cells, sent: Sequence[Any]) -> bool:
        """Whether a parameter, as the server will read it, is what the statement needs."""
        value = values[proviso.parameter.number - 1]
        return proviso.holds(None if value is None else value.decode(errors="replace"))

    def with_writes(self, action: Action, values: Cells, removals: Removals) -> Action:
        """Adds what an execution would store, for the write-back guard. The rows of a file are checked as they come."""
        parameters = [[value] for value in values]
        for edit in self.pending_edits:
            if not edit.is_allowed(pick(values_of(edit.parts, self.literals, parameters), edit.parts)):
                leak = action.leak or (None if edit.filterable else REFUSAL.format(edit.column))
                action = replace(action, leak=leak, filters=action.filters | edit.kinds)
        writes = writes_of(self.stored, self.literals, parameters)
        adjusted = (replace(write, how=removals[write.how]) if write.how in removals else write for write in writes)
        return fast_replace(action, writes=tuple(adjusted))

    def _arguments(self, values: Cells, longest: int) -> tuple[str, ...]:
        hidden, shown = self.hidden_parameters, list(self.action.arguments)
        for number, value in enumerate(values, 1):
            if value is None:
                shown.append("NULL")
            elif hidden is None or number in hidden:
                shown.append("***")
            else:
                # Cutting it short could leave part of a value that no detector would recognise.
                shown.append(value.decode(errors="replace") if len(value) <= longest else f"({len(value)} bytes)")
        return tuple(shown)


def sought_values(lineage: Lineage, literals: Literals) -> tuple[tuple[str, str], ...]:
    """As `Action.sought`, for the people whom a statement's literals ask for."""
    constants = ((name, part) for name, part in lineage.sought if isinstance(part, ir.Constant))
    places = [(name, part.place) for name, part in constants if part.place is not None]
    values = literals({place for _, place in places}) if places else {}
    return tuple((name, text) for name, place in places if place in values for text in _texts(values[place]))


def _texts(literal: str | LazyCells) -> Iterable[str]:
    return (literal,) if isinstance(literal, str) else ((each or b"").decode(errors="replace") for each in literal)


def with_detection(lineage: Lineage, detection: Detection | None) -> Lineage:
    """Adds what the log needs of detected columns: the literals to star, and whom the statement asks for."""
    if detection is None or not (detection.hidden or detection.sought or detection.involved):
        return lineage
    hidden, sought = lineage.hidden.union(detection.hidden or ()), lineage.sought | detection.sought
    confined, names = lineage.confined | detection.confined, lineage.masked_columns | detection.involved
    return replace(lineage, hidden=hidden, sought=sought, confined=confined, masked_columns=names)


def with_unread_routines(first: Lineage, trusting: Lineage) -> Lineage:
    """`first` has a doubt, and `trusting` is the same statement with the database's own routines taken as harmless."""
    if trusting.doubt or not first.doubt:
        return trusting
    if any(pair.verb != "select" for pair in trusting.pairs):
        # What the statement itself writes could not be done in a read-only transaction.
        return first
    why = first.doubt.replace(NOT_HARMLESS, "may read anything")
    return replace(trusting, unread_routines=why, stored=())


def must_hide_literals(text: str, fields: FieldMasks) -> bool:
    """Whether every literal must be starred in a statement that cannot be followed."""
    return bool(fields.masked or search(_PASSWORD, text))


def wire_column(name: str, masks: Column, form: WireForm, type_: RoughType) -> Column:
    """A result's column, from its masks and the form of its type on the wire. "long" is a number of many digits."""
    if masks.detected and type_ == "boolean":
        # It is the answer to a condition, and those are allowed.
        masks = Column(judged_by=None)
    if masks.paths and form != "json" and not (masks.detected and form == masks.form == "text"):
        # The masked keys cannot be found in what is not JSON, so all of it is masked.
        masks = Column(kinds=masks.kinds.union(kind for _, kind in masks.paths), derived=True, detected=masks.detected)
    if form == "long":
        # One number in a hundred passes as a CPF, so a column of numbers is searched only if its name says so.
        named = any("cpf" in each.lower() or "cnpj" in each.lower() for each in (name, *masks.origins))
        form = "nested" if named else "other"
    return replace(masks, name=name, form=form, type=type_)
