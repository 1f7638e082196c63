"""What is known of one MySQL statement before it runs, and how that is put together from its lineage."""

import hashlib
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from protocols.contract import Cells, Column, FieldMasks
from protocols.mysql.analysis import tokens
from protocols.mysql.analysis.catalogue import StatementCatalogue
from protocols.mysql.analysis.cursor import skeleton
from protocols.mysql.analysis.statements import Translation
from protocols.mysql.analysis.tokens import Dialect, Token
from protocols.sql import ir
from protocols.sql.analysis import Analysis, must_hide_literals
from protocols.sql.collapsing import Collapsed
from protocols.sql.detection.result import Detection
from protocols.sql.lineage import Lineage
from protocols.sql.plans import Plan
from protocols.sql.provisos import Proviso
from protocols.sql.stored import LazyCells, Literals
from protocols.transport.scanning import search

_SECRET = re.compile(r"identified|password|connection\s*=?\s*['\"]", re.IGNORECASE)
# These statements change no rows that they could also return, and some cannot run inside a transaction.
_WITHOUT_ROWS = re.compile(
    r"ALTER|COMMIT|CREATE|DEALLOCATE|DROP|FLUSH|GET|HANDLER|LOAD|LOCK|PREPARE|RELEASE|ROLLBACK|SAVEPOINT|SET|SHOW|START"
    r"|UNLOCK|USE|XA"
)
_SET_STATEMENT = re.compile(r"\bstatement\b.*\bfor\b", re.IGNORECASE | re.DOTALL)
_CHARACTER = re.compile(r"(?<=character )\d+$")
_TRANSACTIONAL = re.compile(r"innodb|rocksdb|ndbcluster", re.IGNORECASE)


@dataclass(frozen=True)
class Workings:
    """The steps by which a statement's analysis was reached, as far as its plan needs them."""

    tokens: list[Token]
    lineage: Lineage
    detected_in: StatementCatalogue | None


@dataclass(frozen=True, kw_only=True)
class StatementAnalysis(Analysis):
    """The analysis of a MySQL statement, with what it was made from."""

    translation: Translation = field(repr=False)
    catalogue: StatementCatalogue = field(repr=False)
    # LOCK TABLES is in force.
    under_locks: bool = False
    # The user has chosen the time zone in which a TIMESTAMP is shown.
    in_chosen_zone: bool = False
    names_user_variables: bool = False
    # As `Lineage.result_sets`.
    result_sets: tuple[tuple[Column, ...] | None, ...] = ()
    # The tables and views whose names, or whose masked columns' names, it frees or gives to something else.
    redefines: frozenset[str] = frozenset()
    # Only a statement that is short enough to get a plan keeps them.
    workings: Workings | None = field(default=None, repr=False)
    plan: "Plan[StatementAnalysis] | None" = field(default=None, repr=False)

    def for_result(self, names: Sequence[str]) -> "StatementAnalysis":
        """Gives a procedure's result set the masks of all those in its body that it could be."""
        if not self.result_sets or None in self.result_sets:
            return self
        fitting = [each for each in filter(None, self.result_sets) if _could_be(each, names)]
        return replace(self, columns=tuple(map(_any_of, zip(*fitting, strict=True))) if fitting else None)

    def meets(self, proviso: Proviso, values: Cells, sent: Sequence[Any]) -> bool:
        # After its id, COM_STMT_EXECUTE has six bytes and a map of NULLs, and then each parameter's type and sign.
        flags = sent[-1][5 + (len(values) + 7) // 8 + 2 * proviso.parameter.number]
        # An unsigned operand makes any negative result an error.
        return not (flags & 0x80 and proviso.type == "int8") and super().meets(proviso, values, sent)

    @property
    def writes_and_answers(self) -> bool:
        """Whether it may both change rows and have a result."""
        kind = self.translation.kind
        if not (self.action.understood or self.action.kept_read_only):
            return not _WITHOUT_ROWS.fullmatch(kind) or _SET_STATEMENT.search(self.action.command or "") is not None
        return self.changes_rows and self.columns != () and kind != "TRUNCATE"

    @property
    def irreversible_table(self) -> str | None:
        """A table that it changes, and whose engine cannot roll a change back."""
        changed = {pair.object for pair in self.action.pairs if pair.verb in ("insert", "update", "delete")}
        for (_, schema, name), rows in (self.catalogue.facts or {}).items():
            engines = (row[2] for row in rows if row[0] == "table" and f"{schema}.{name}" in changed)
            if any(engine and not _TRANSACTIONAL.fullmatch(engine) for engine in engines):
                return f"{schema}.{name}"
        return None

    @property
    def clears_warnings(self) -> bool:
        """Opening a table clears them, but the server opens none for a common table expression that is not used."""
        is_query = self.translation.kind in ("SELECT", "INSERT", "UPDATE", "DELETE", "REPLACE")
        return is_query and self.catalogue.opens and not self.translation.notes.common


def _could_be(columns: Sequence[Column], names: Sequence[str]) -> bool:
    pairs = zip(columns, names, strict=False)
    differ = (own.name and name.isidentifier() and skeleton(own.name) != skeleton(name) for own, name in pairs)
    return len(columns) == len(names) and not any(differ)


def _any_of(columns: Sequence[Column]) -> Column:
    first = columns[0]
    if len({(each.kinds, each.derived, each.paths) for each in columns}) == 1:
        return first
    kinds = frozenset(kind for each in columns for kind in (*each.kinds, *(kind for _, kind in each.paths)))
    return Column(first.name, kinds, derived=True)


def printable(text: str) -> str:
    return text if text.isascii() else text.encode(errors="surrogateescape").decode(errors="replace")


def literals_in(found: Sequence[Token], dialect: Dialect, places: Collection[int] | None) -> dict[int, str]:
    texts: dict[int, str] = {}
    place = None
    for before, token in zip([None, *found], found, strict=False):
        # Strings that follow one another are one.
        place = place if before and before.kind == token.kind == "string" else token.start
        if token.kind in tokens.LITERALS and place is not None and (places is None or place in places):
            texts[place] = texts.get(place, "") + tokens.data(token, dialect).decode(errors="replace")
    return texts


def _with_repeats(
    collapsed: Collapsed, found: Sequence[Token], dialect: Dialect, places: Collection[int] | None
) -> Mapping[int, str | LazyCells]:
    return collapsed.with_repeats(literals_in(found, dialect, places), partial(_as_text, dialect))


def _as_text(dialect: Dialect, written: str) -> bytes:
    return tokens.value_of(dialect, written).decode(errors="replace").encode()


def _in_whole(collapsed: Collapsed, found: Sequence[Token], lineage: Lineage) -> Lineage:
    """Numbers the parameters, and the character that a doubt names, as in the whole statement."""
    doubt = lineage.doubt and _CHARACTER.sub(lambda at: str(collapsed.origin(int(at[0]) - 1) + 1), lineage.doubt)
    places = [each.start for each in found if each.kind == "parameter"]
    return collapsed.with_parameters(replace(lineage, doubt=doubt), places)


def _redefined(translation: Translation, catalogue: StatementCatalogue, lineage: Lineage) -> frozenset[str]:
    if any(isinstance(step, ir.Effect) and step.temporary for step in translation.script.steps):
        return frozenset()
    definitions = translation.definitions
    named = filter(None, [definitions.view, *(name for pair in definitions.renamed for name in pair)])
    drops_masked = not definitions.dropped_columns.isdisjoint(map(skeleton, lineage.masked_columns))
    verbs = ("drop", "alter") if drops_masked or lineage.renames else ("drop",)
    changed = (pair.object for pair in lineage.pairs if pair.verb in verbs and pair.object)
    # Many sessions may have temporary tables of one name.
    own = map(".".join, catalogue.state.temporary) if translation.kind == "DROP" else ()
    return frozenset(catalogue.created(name).object for name in named).union(changed).difference(own)


def analysis_of(
    sql: str,
    collapsed: Collapsed | None,
    found: list[Token],
    translation: Translation,
    catalogue: StatementCatalogue,
    lineage: Lineage,
    fields: FieldMasks,
    detection: Detection | None,
) -> StatementAnalysis:
    dialect, kind = translation.notes.dialect, translation.kind
    secret = kind in ("CREATE", "ALTER", "GRANT", "SET", "CHANGE", "START", "CLONE") and bool(search(_SECRET, sql))
    everything = bool(lineage.doubt or lineage.leak) and must_hide_literals(sql, fields)
    everything = everything or bool(detection and detection.hidden is None)
    hidden = None if everything else lineage.hidden_places
    needed = found if lineage.sought or lineage.stored or lineage.pending_edits else []
    literals: Literals = partial(literals_in, needed, dialect)
    if collapsed:
        text, literals = (
            collapsed.replaced(tokens.stars(found, hidden)),
            partial(_with_repeats, collapsed, needed, dialect),
        )
        lineage = _in_whole(collapsed, found, lineage)
    else:
        text = tokens.starred(sql, found, hidden, secret=secret)
    analysis = StatementAnalysis.of(
        lineage,
        printable(text),
        printable(sql),
        literals,
        hide_all=everything or secret,
        translation=translation,
        catalogue=catalogue,
        result_sets=() if lineage.doubt else lineage.result_sets,
        detection=detection,
        detects=fields.judge is not None,
        redefines=_redefined(translation, catalogue, lineage) if fields.masked else frozenset(),
        names_user_variables=any(each.kind == "variable" and each.text[1] != "@" for each in found),
    )
    columns = analysis.columns if translation.script.query else None
    if kind == "PLAN" and columns:
        columns *= 10 if dialect.mariadb else 12
    elif kind == "EXPLAIN":
        # The server reads rows while it plans, and these formats quote them.
        columns = None
    action = replace(analysis.action, exact=(hashlib.sha256(sql.encode(errors="surrogateescape")).hexdigest(),))
    return replace(analysis, action=action, columns=columns, sensitive=analysis.sensitive and bool(fields.masked))
