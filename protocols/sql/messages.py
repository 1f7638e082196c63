"""A server's error messages, which may quote masked values or the literals of a statement."""

import re
from collections.abc import Collection

from protocols.transport.scanning import finditer, search

_NEAR = re.compile(r"""(?: at or| to use)? near (?!"[A-Za-z_]{1,24}"$)["'].*""", re.DOTALL)
_QUOTED = re.compile(r"""(?<!\w)(["'])(?:([a-z][\w.]*)\1(?!\w))?""")
WITHHELD = "the server's message is withheld, because it could quote a masked value"
_LONGEST_MESSAGE = 2000
# Where the servers' messages quote a row, a key or a value. They escape nothing, so each reaches as far as it could.
_VALUE = re.compile(
    r"(?:Failing row contains \(|[Kk]ey \((?P<key>[^=]{1,400})\)=\()(?P<row>.*(?=\))|.*)"
    r"""|(?:: |(?:entry|value|[Tt]oken|string|argument|zone|units?|parameter) )["'](?P<value>.*?)"""
    r"""(?=["'](?: for (?:key|column|function) [^\n]{1,300}| (?:is|not) [a-z ]{1,60}\.?| at row \d+)?\Z|\Z)"""
    r"|JSON data, line \d+: (?P<line>.*)",
    re.DOTALL,
)
_COMMENT = re.compile(r"--|#|/\*")
# A statement's tables and columns are named within so many characters of one of its ends.
_NAMED_WITHIN = 16 << 10
_COMPARED = re.compile(
    r"""(\b(\w++)["`)]*+\s*+(?:[<>!]?=|<>|(?:not )?(?:i?like|in))\s*+\(?)(?:'[^']*+'|\d++)(?:,\s*+'[^']*+')*+""",
    re.IGNORECASE,
)


def for_the_log(message: str, text: str) -> str:
    """Returns a server's error without the parts of its statement that the log leaves out of `text`.

    A syntax error quotes the statement as it was sent, and may cut a value too short for a detector to know it.
    """
    message = _NEAR.sub("", message.encode(errors="replace").decode())
    for found in _QUOTED.finditer(message[:_LONGEST_MESSAGE]) if "***" in text else ():
        if not (found[2] and _is_name(found[2], text)):
            # Servers do not escape the quotes in a value, so there is no telling where it ends.
            return message[: found.start()] + '"***"'
    # Cutting it short could leave part of a value that no detector would recognise.
    return message if len(message) <= _LONGEST_MESSAGE else f"(a message of {len(message)} characters)"


def without_values(message: str, columns: Collection[str] | None, command: str) -> str:
    """Stars a value that an error quotes, unless the user typed it, or it is a key with none of these columns.

    With None, any column may be personal.
    """
    found = _VALUE.search(message)
    if found is None or (
        columns is not None
        and found["key"]
        and not any(name in columns for name in re.findall(r"\w+", found["key"].lower()))
    ):
        return message
    start, end = found.span(found.lastgroup or 0)
    is_known = message[start:end] in command or not any(map(str.isalnum, message[start:end]))
    return message if is_known else f"{message[:start]}***{message[end:]}"


def without_commented_values(text: str, columns: Collection[str]) -> str:
    """Stars what a statement's comments compare with these columns, as a condition that is commented out does."""
    pieces, done, at = [], 0, 0
    while columns and (opening := search(_COMMENT, text, at)):
        start, closing = opening.start(), "*/" if opening[0] == "/*" else "\n"
        at = len(text) if (end := text.find(closing, opening.end())) < 0 else end + len(closing.strip())
        for comparison in finditer(_COMPARED, text[start:at]):
            if comparison[2].lower() in columns:
                pieces += [text[done : start + comparison.end(1)], "'***'"]
                done = start + comparison.end()
    return "".join([*pieces, text[done:]]) if pieces else text


def _is_name(quoted: str, text: str) -> bool:
    """Constraints, tables and columns are named by one word in lower case, which mostly begins with the table's."""
    if len(text) > 2 * _NAMED_WITHIN:
        text = f"{text[:_NAMED_WITHIN]} {text[-_NAMED_WITHIN:]}"
    words = set(re.findall(r"[^\W_]+", text.lower()))
    first, *rest = re.split(r"[_.]", quoted)
    return first in words and (len(first) > 2 or words.issuperset(rest))
