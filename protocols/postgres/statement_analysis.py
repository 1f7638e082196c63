"""What is known of one PostgreSQL statement before it runs, and how that is made from its lineage."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from protocols.contract import Action, Cells, Column, FieldMasks
from protocols.postgres.analysis import tokens
from protocols.postgres.analysis.catalogue import StatementCatalogue
from protocols.postgres.analysis.parsing import Statement
from protocols.postgres.analysis.tree import read_constants, unwrap
from protocols.postgres.cells import parameter_text
from protocols.postgres.shapes import cut, literal_pieces
from protocols.sql import ir
from protocols.sql.analysis import Analysis, must_hide_literals, sought_values
from protocols.sql.collapsing import Collapsed
from protocols.sql.detection.following import by_words
from protocols.sql.detection.result import Detection
from protocols.sql.lineage import Lineage
from protocols.sql.plans import Plan
from protocols.sql.provisos import Proviso
from protocols.sql.stored import ANYTHING, LazyCells
from protocols.transport.copying import fast_replace

_NAMING = ("PrepareStmt", "DeclareCursorStmt", "ClosePortalStmt", "DeallocateStmt", "DiscardStmt")
_SECRET = re.compile(r"(Create|Alter)(Role|UserMapping|Subscription|ForeignServer)Stmt")


@dataclass(frozen=True)
class StatementAnalysis(Analysis):
    """The analysis of a PostgreSQL statement, with what it was made from."""

    statement: Statement = field(default=Statement(""), repr=False)
    # The masks that it was described under. None if its names were not looked up.
    fields: FieldMasks | None = None
    # The facts that must be unchanged when it runs.
    catalogue: StatementCatalogue | None = None
    # For DECLARE, the columns that FETCH will return.
    cursor_columns: tuple[Column, ...] | None = None
    # The facts that its detection goes by.
    detected_in: StatementCatalogue | None = None
    # As `StatementCatalogue.text_types`.
    text_types: frozenset[int] = frozenset()
    # The plan of its shape, if it has one.
    plan: "StatementPlan | None" = field(default=None, repr=False, compare=False)

    @property
    def needs_check(self) -> bool:
        return self.catalogue is not None and bool(self.catalogue.basis)

    @property
    def meaning(self) -> object:
        """All that depends on which tables its names stand for."""
        return self.action.pairs, self.columns, self.sensitive

    def meets(self, proviso: Proviso, values: Cells, sent: Sequence[Any]) -> bool:
        value, binary, kind = sent[proviso.parameter.number - 1]
        if value is None or not binary:
            return super().meets(proviso, values, sent)
        text = parameter_text(value, kind, proviso.type)
        return text is not None and proviso.holds(text)

    @property
    def calls_routines(self) -> bool:
        return self.catalogue is not None and self.catalogue.calls_routines

    @property
    def changes_names(self) -> bool:
        """Whether it makes or removes a prepared statement or a cursor, so that `Describer.ran` must hear of it."""
        return unwrap(self.statement.tree)[0] in _NAMING


@dataclass(frozen=True, slots=True)
class EncodedCheck:
    """The messages that make the server fail unless a plan's facts are unchanged."""

    sql: str
    # It stands for the prepared statement that the messages name.
    token: object
    messages: bytes


# The check of a statement that goes by no fact.
NO_CHECK = EncodedCheck("", None, b"")


@dataclass(eq=False)
class StatementPlan(Plan[StatementAnalysis]):
    """The plan of a PostgreSQL statement."""

    # It is set while the statement may be sent in one flight with its check.
    check: EncodedCheck | None = None
    # Until this time, no sample is due of the tables that its detection goes by.
    sampled_until: float = 0.0

    def __post_init__(self) -> None:
        first = self.analysis
        self.analysis = replace(first, action=replace(first.action, plan=self.action_plan), plan=self)
        self._uses_constants = self.uses_constants
        self._indexes = literal_pieces(first.statement, self.shape.pieces)
        hidden = self.lineage.hidden_places
        # The pieces that are starred. It is None unless starring just those is all that the log's text needs.
        self._starred: list[int] | None = None
        if first.hidden_parameters is not None and self._indexes.keys() >= set(hidden):
            self._starred = [self._indexes[place] for place in hidden]

    def filled(self, statement: Statement, fields: FieldMasks) -> StatementAnalysis:
        """The analysis of a statement that has this shape."""
        known, text, starred = self.analysis, statement.text, self._starred
        if text == known.statement.text:
            return known
        is_simple = starred is not None and "--" not in text and "/*" not in text
        if is_simple and not self._uses_constants:
            return fast_replace(known, action=fast_replace(known.action, text=text, command=text), statement=statement)
        pieces = cut(text.encode())
        literals = partial(self._literals, statement, pieces)
        if is_simple:
            shown = pieces.copy()
            for index in starred or ():
                shown[index] = b"***" if pieces[index][:1].isdigit() else b"'***'"
            logged = b"".join(shown).decode()
        else:
            moved = self._mover(statement, pieces)
            logged = analysis_of(statement, self.lineage, fields, known.detection, moved).action.text
        action = fast_replace(known.action, text=logged, command=text, sought=sought_values(self.lineage, literals))
        return fast_replace(known, action=action, statement=statement, literals=literals)

    def _mover(self, statement: Statement, pieces: list[bytes]) -> Callable[[int], int]:
        mover, origin = self.shape.mover(pieces), self.analysis.statement.origin
        return lambda place: mover(place - origin) + statement.origin

    def _literals(
        self, statement: Statement, pieces: list[bytes], places: Collection[int] | None
    ) -> Mapping[int, str | LazyCells]:
        indexes = self._indexes
        if places is None or not all(place in indexes for place in places):
            return _literals(statement, self._mover(statement, pieces), places)
        return {place: tokens.value_of(pieces[indexes[place]].decode("latin-1")).decode() for place in places}


def _hides_all(text: str, fields: FieldMasks) -> bool:
    return must_hide_literals(text, fields) or bool(fields.judge and by_words(text, fields.judge).involved)


def unfollowed_text(statement: Statement, fields: FieldMasks) -> str:
    """Returns a statement as it may be logged when it is not known what its literals are for."""
    is_secret = any(map(_SECRET.fullmatch, statement.tree))
    return _starred(statement, None if _hides_all(statement.text, fields) else (), strings=is_secret)


def _starred(statement: Statement, places: Collection[int] | None, *, strings: bool) -> str:
    collapsed = statement.collapsed
    if collapsed is None or not (places or places is None):
        return tokens.starred(statement.text, places, strings=strings)
    text = collapsed.replaced(tokens.stars(collapsed.kept.encode("latin-1"), places))
    return text if text.isascii() else text.encode("latin-1").decode()


def needs_whole_tree(statement: Statement, lineage: Lineage) -> bool:
    """Whether the items that were left out of a statement could have made a difference to its lineage."""
    if (collapsed := statement.collapsed) is None:
        return False
    read = read_constants(statement.tree)
    edits = {part.place for edit in lineage.pending_edits for part in edit.parts if isinstance(part, ir.Constant)}
    return collapsed.has_decided(lineage, read) or bool(_shortened(collapsed, read | edits))


def _shortened(collapsed: Collapsed, places: Collection[int | None]) -> dict[int, str]:
    """The strings at these places of which only the start was kept, each in full."""
    spans = tokens.strings(collapsed.kept.encode("latin-1")) if places else ()
    return {start: whole for start, end in spans if start in places and (whole := collapsed.shortened(start, end))}


def not_understood(statement: Statement, fields: FieldMasks, why: str) -> StatementAnalysis:
    everything = _hides_all(statement.text, fields)
    action = Action((), unfollowed_text(statement, fields), statement.text, understood=False, doubt=why)
    literals = partial(_literals, statement, int)
    return StatementAnalysis(
        action, None, None if everything else frozenset(), True, stored=(ANYTHING,), literals=literals
    )


def _literals(
    statement: Statement, moved: Callable[[int], int], places: Collection[int] | None
) -> Mapping[int, str | LazyCells]:
    if collapsed := statement.collapsed:
        kept = collapsed.kept.encode("latin-1").decode()
        texts = tokens.literals(kept, places) if places is None or places else {}
        texts |= {at: tokens.value_of(whole).decode() for at, whole in _shortened(collapsed, texts).items()}
        return collapsed.with_repeats(texts, tokens.value_of)
    if places is None:
        # Only in a statement that is understood may constants vary, so these places have not moved.
        return {at + statement.origin: value for at, value in tokens.literals(statement.text, None).items()}
    theirs = {moved(place) - statement.origin: place for place in places}
    return {theirs[at]: value for at, value in tokens.literals(statement.text, theirs).items()} if places else {}


def analysis_of(
    statement: Statement,
    lineage: Lineage,
    fields: FieldMasks,
    detection: Detection | None,
    moved: Callable[[int], int] = int,
) -> StatementAnalysis:
    """`moved` maps the lineage's places, which may be a plan's, to those in this statement."""
    kind = unwrap(statement.tree)[0]
    everything = bool((lineage.doubt or lineage.leak) and must_hide_literals(statement.text, fields))
    everything = everything or bool(detection and detection.hidden is None)
    places = None if everything else {moved(place) - statement.origin for place in lineage.hidden_places}
    if statement.collapsed:
        lineage = statement.collapsed.with_parameters(lineage)
    text = _starred(statement, places, strings=bool(_SECRET.fullmatch(kind)))
    if kind == "PrepareStmt":
        # PREPARE does nothing yet, and its effects are judged at each EXECUTE.
        stored = tuple(each for each in lineage.stored if each.write.how in ("update", "insert", "add"))
        lineage = replace(lineage, pairs=(), touches=frozenset(), stored=stored, pending_edits=(), provisos=())
    literals = partial(_literals, statement, moved)
    described = StatementAnalysis.of(
        lineage, text, statement.text, literals, hide_all=everything, statement=statement, detection=detection
    )
    if kind in ("DeclareCursorStmt", "PrepareStmt"):
        return replace(described, columns=(), cursor_columns=described.columns)
    return replace(described, columns=None) if kind == "VariableShowStmt" else described
