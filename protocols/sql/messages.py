"""A server's error messages, which may quote masked values or the literals of a statement."""

import re

_NEAR = re.compile(r"""(?: at or| to use)? near (?!"[A-Za-z_]{1,24}"$)["'].*""", re.DOTALL)
_QUOTED = re.compile(r"""(?<!\w)(["'])(?:([a-z][\w.]*)\1(?!\w))?""")
WITHHELD = "the server's message is withheld, because it could quote a masked value"
_LONGEST_MESSAGE = 2000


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


def _is_name(quoted: str, text: str) -> bool:
    """Constraints, tables and columns are named by one word in lower case, which mostly begins with the table's."""
    words = set(re.findall(r"[^\W_]+", text.lower()))
    first, *rest = re.split(r"[_.]", quoted)
    return first in words and (len(first) > 2 or words.issuperset(rest))
