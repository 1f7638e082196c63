"""What every SQL handler needs to run a statement that has been analysed."""

import re
import ssl
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Literal

from protocols.contract import Action, Cells, Column
from protocols.sql.analysis import Analysis
from protocols.sql.edits import REFUSAL
from protocols.sql.stored import pick, values_of, writes_of

# What a `Write` that is "empty" or "drop" comes to on some server, in its present transaction.
Removals = Mapping[str, Literal["delete", "empty"]]
UNKNOWN = Column(kinds=frozenset({"unknown"}), derived=True)
_NEAR = re.compile(r"""(?: at or| to use)? near (?!"[A-Za-z_]{1,24}"$)["'].*""", re.DOTALL)
_QUOTED = re.compile(r"""(?<!\w)(["'])(?:([a-z][\w.]*)\1(?!\w))?""")
WITHHELD = "the server's message is withheld, because it could quote a masked value"
_LONGEST_ARGUMENT = 1024
_MOST_ARGUMENTS = 1000
_LONGEST_MESSAGE = 2000


@dataclass(frozen=True)
class Credential:
    database: str
    tls: ssl.SSLContext | None
    max_message: int
    # Who this is for, as the target's own views and log should show it.
    label: str
    password: str = field(repr=False)


def masks_for(analysis: Analysis, count: int) -> Sequence[Column]:
    """When in doubt, everything is masked."""
    if analysis.columns is not None and len(analysis.columns) == count:
        return analysis.columns
    return [UNKNOWN if analysis.sensitive else Column()] * count


def names_documents(name: str, column: Column) -> bool:
    """One number in a hundred passes as a CPF, so a column of numbers is searched only if its name says so."""
    return any("cpf" in each.lower() or "cnpj" in each.lower() for each in (name, *column.origins))


def changes_rows(analysis: Analysis) -> bool:
    """Then its cascades and triggers may reach tables that it does not name."""
    return any(pair.verb in ("insert", "update", "delete", "truncate") for pair in analysis.action.pairs)


def bound(analysis: Analysis, values: Sequence[bytes | None], sent: Sequence[object]) -> Action:
    """The action of one execution. `values` are its parameters as text, and `sent` is exactly how they came."""
    action = analysis.action
    sought = [(name, value) for name, at in analysis.sought_parameters for value in values[at - 1 : at] if value]
    return replace(
        action,
        arguments=_arguments(analysis, values[:_MOST_ARGUMENTS], _LONGEST_ARGUMENT),
        exact=(*action.exact, *sent),
        sought=(*action.sought, *((name, value.decode(errors="replace")) for name, value in sought)),
        in_full=partial(_arguments, analysis, values, sys.maxsize),
    )


def with_writes(action: Action, analysis: Analysis, values: Cells, removals: Removals) -> Action:
    """For the write-back guard. The rows of a file are checked as they come."""
    parameters = [[value] for value in values]
    for reach in analysis.reaches:
        if not reach.is_allowed(pick(values_of(reach.parts, analysis.literals, parameters), reach.parts)):
            action = replace(action, leak=action.leak or REFUSAL.format(reach.column))
    writes = writes_of(analysis.stored, analysis.literals, parameters)
    return replace(action, writes=tuple(replace(w, how=removals[w.how]) if w.how in removals else w for w in writes))


def for_the_log(message: str, text: str) -> str:
    """A server's error, without the parts of its statement that the log leaves out of `text`.

    A syntax error quotes the statement as it was sent, and may cut a value too short for a detector to know it.
    """
    message = _NEAR.sub("", message.encode(errors="replace").decode())
    for found in _QUOTED.finditer(message[:_LONGEST_MESSAGE]) if "***" in text else ():
        if not (found[2] and _is_name(found[2], text)):
            # Servers do not escape the quotes in a value, so there is no telling where it ends.
            return message[: found.start()] + '"***"'
    # Cut short, it could leave part of a value that no detector would know.
    return message if len(message) <= _LONGEST_MESSAGE else f"(a message of {len(message)} characters)"


def _is_name(quoted: str, text: str) -> bool:
    """Constraints, tables and columns are named by one word in lower case, which mostly begins with the table's."""
    words = set(re.findall(r"[^\W_]+", text.lower()))
    first, *rest = re.split(r"[_.]", quoted)
    return first in words and (len(first) > 2 or words.issuperset(rest))


def null_warning(columns: Sequence[str]) -> str:
    return f"masked values are shown as NULL in the column{'s' * (len(columns) > 1)} {', '.join(columns)}"


def _arguments(analysis: Analysis, values: Sequence[bytes | None], longest: int) -> tuple[str, ...]:
    hidden, shown = analysis.hidden_parameters, list(analysis.action.arguments)
    for number, value in enumerate(values, 1):
        if value is None:
            shown.append("NULL")
        elif hidden is None or number in hidden:
            shown.append("***")
        else:
            # Cut short, it could leave part of a value that no detector would know.
            shown.append(value.decode(errors="replace") if len(value) <= longest else f"({len(value)} bytes)")
    return tuple(shown)
