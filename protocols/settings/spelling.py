"""Names that are matched against others: what is trimmed from them, and the slips that keep them from matching.

Each `*_slip` returns what is wrong and how to write it, in words that follow the value, or else None.
"""

import posixpath
import re
import unicodedata

_QUOTED = r"\"[^\"]+\"|`[^`]+`|'[^']+'|“[^”]+”|\u2018[^\u2019]+\u2019"
_QUOTES = "\"`'“”\u2018\u2019"
_DOTTED_PART = re.compile(rf"(?:{_QUOTED})(?=\s*(?:\.|$))|[^.]+")
_CLASS = re.compile(r"\[!?+\]?+[^\]]*\]")
# The joiners and the ideographic space belong in the words of some scripts.
_IN_SCRIPTS = re.compile(r"(?<=[^\x00-\x7f])[\u200c\u200d\u3000]|\u3000(?=[^\x00-\x7f])")
_DISTINGUISHED_NAME = re.compile(r"[^=,;]+=(?:\\.|[^,;\\])+(?:, *[\w.-]+ *=(?:\\.|[^,;\\])+)+")


def is_invisible(character: str) -> bool:
    return character.isspace() or unicodedata.category(character) in ("Cc", "Cf")


def trimmed(text: str) -> str:
    """Without spaces and zero-width characters at its ends. Blank text is kept, so that an error can show it."""
    return text.strip("".join(filter(is_invisible, set(text)))) or text


def dotted(name: str) -> str:
    """A dotted name without SQL's quotes, and without spaces round its dots."""
    return _DOTTED_PART.sub(_unquoted, ".".join(map(trimmed, name.split("."))))


def _unquoted(part: re.Match[str]) -> str:
    return trimmed(part[0][1:-1]) if re.fullmatch(_QUOTED, part[0]) else part[0]


def without_classes(glob: str) -> str:
    """With `?` for each `[...]`, inside which any character is meant as it stands."""
    return _CLASS.sub("?", glob)


def is_distinguished_name(text: str) -> bool:
    return _DISTINGUISHED_NAME.fullmatch(text) is not None


def as_list(text: str) -> str:
    items = (item.strip() for item in re.split("[,;]", text))
    return "[" + ", ".join(f'"{item}"' for item in items if item) + "]"


def invisible_slip(text: str) -> str | None:
    if all(map(is_invisible, text)):
        return "is blank; name something, or take it out"
    for character in _IN_SCRIPTS.sub("", text):
        if character != " " and is_invisible(character):
            remedy = "write a plain space" if character.isspace() else "take it out"
            return f"has the invisible character U+{ord(character):04X} in it; {remedy}"
    return None


def list_slip(glob: str) -> str | None:
    bare = without_classes(glob)
    if re.search(r"\{.*,.*\}", bare):
        return "has braces, which a glob does not expand; give each name as an item of its own"
    if re.search("[,;]", bare):
        return f"is read as one name; write {as_list(glob)}, or ? for a comma or semicolon that is part of the name"
    return None


def wildcard_slip(glob: str) -> str | None:
    bare = without_classes(glob)
    if "%" in bare:
        return f"has SQL's wildcard; write {glob.replace('%', '*')!r}, or ? for a % that is part of the name"
    if re.search(r"^\^|\||\\[.dw]", bare):
        return "is written as a regular expression; use * and ?, and give each alternative as an item of its own"
    return None


def dotted_slip(name: str) -> str | None:
    """For the glob of a table, a field or a function."""
    parts = name.split(".")
    if reason := list_slip(name) or wildcard_slip(name):
        return reason
    if not all(part.strip() for part in parts):
        return "has an empty part; put one dot between two names"
    if dotted(name) != name:
        return f"has quotes, or spaces round a dot; write {dotted(name)!r}"
    if any(part[0] in _QUOTES for part in parts):
        return f"has a stray quotation mark; write {'.'.join(part.strip(_QUOTES) for part in parts)!r}"
    plain = re.sub(r"(?<![^.])\[([^\W\d][\w .]+)\](?![^.])", r"\1", name)
    return None if plain == name else f"has brackets, which in a glob stand for one character; write {plain!r}"


def path_slip(name: str) -> str | None:
    bare = without_classes(name)
    if re.search(r"[,;]\s*([/*~]|$)|\{.*,.*\}", bare):
        return list_slip(name)
    if re.search(r"\s/", bare):
        return "has a space before a slash; give each path as an item, or write ? for a space that ends a name"
    if re.search(r"//|/\.\.?(/|$)", bare):
        plain = posixpath.normpath(re.sub("/+", "/", name)).rstrip("/") + "/" * name.endswith("/")
        return f"is not normalised, as every path is before it is matched; write {plain or '/'!r}"
    if bare.endswith("/%") or "/%/" in bare:
        return wildcard_slip(name)
    return None
