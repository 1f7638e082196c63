"""From a statement's lineage to its analysis."""

import re

from protocols.contract import Action, FieldMasks
from protocols.sql import ir
from protocols.sql.analysis import Analysis
from protocols.sql.lineage import Lineage
from protocols.sql.stored import Literals

# How pg_dump, \copy and mysqldump read a table.
_DUMP = re.compile(r"\s*(copy\s+[^\s(]|declare _pg_dump_cursor|select /\*!40001 sql_no_cache)", re.IGNORECASE)
_PASSWORD = re.compile(r"password|identified", re.IGNORECASE)


def starring(text: str, fields: FieldMasks) -> bool:
    """Whether every literal must be starred in text that cannot be followed."""
    return bool(fields.masked or _PASSWORD.search(text))


def hidden_places(lineage: Lineage) -> set[int]:
    return {each.place for each in lineage.hidden if isinstance(each, ir.Constant) and each.place is not None}


def conclude(
    lineage: Lineage,
    text: str,
    command: str,
    literals: Literals,
    *,
    everything: bool,
) -> Analysis:
    """With `everything`, every parameter is hidden."""
    constants = ((name, part) for name, part in lineage.sought if isinstance(part, ir.Constant))
    places = [(name, part.place) for name, part in constants if part.place is not None]
    values = literals({place for _, place in places}) if places else {}
    action = Action(
        lineage.pairs,
        text,
        command,
        reads=not lineage.doubt and all(pair.verb == "select" for pair in lineage.pairs),
        understood=not lineage.doubt,
        doubt=lineage.doubt,
        touches=lineage.touches,
        leak=lineage.leak,
        dumps=_DUMP.match(command) is not None,
        sought=tuple((name, values[place]) for name, place in places if place in values),
        confined=lineage.confined,
    )
    hidden = frozenset(each.number for each in lineage.hidden if isinstance(each, ir.Parameter))
    return Analysis(
        action,
        lineage.columns,
        None if everything else hidden,
        lineage.sensitive or bool(lineage.doubt),
        sought_parameters=tuple((name, part.number) for name, part in lineage.sought if isinstance(part, ir.Parameter)),
        stored=lineage.stored,
        reaches=lineage.reaches,
        literals=literals,
    )
