"""An array as a cell's text has it, which is how PostgreSQL writes one: `{1,NULL}`, `[0:1]={{"a b"},{c}}`."""

import re
from collections.abc import Callable

_ELEMENT = re.compile(rb'\A(?:\[[-0-9:]+\])+=|"((?:[^"\\]|\\.)*+)"|([^{},"]+)', re.DOTALL)
_ESCAPED = re.compile(rb"\\(.)", re.DOTALL)
_NEEDS_QUOTES = re.compile(rb'[\s{},"\\]|\A(?:null)?\Z', re.IGNORECASE)


def _value(found: re.Match[bytes]) -> bytes | None:
    if found[1] is not None:
        return _ESCAPED.sub(rb"\1", found[1])
    return None if found[2] == b"NULL" else found[2]


def written(element: bytes | None) -> bytes:
    if element is None:
        return b"NULL"
    return b'"%b"' % re.sub(rb'["\\]', rb"\\\g<0>", element) if _NEEDS_QUOTES.search(element) else element


def elements(array: bytes) -> list[bytes | None]:
    return [_value(found) for found in _ELEMENT.finditer(array) if found.lastindex]


def with_elements(array: bytes, change: Callable[[bytes], bytes | None]) -> bytes | None:
    """Changes each element that is not NULL. Returns None if it is no array, or if `change` does for an element."""
    if not array.endswith(b"}"):
        return None
    changed = {each: change(each) for each in elements(array) if each is not None}
    if None in changed.values():
        return None
    return _ELEMENT.sub(lambda found: found[0] if (old := _value(found)) is None else written(changed[old]), array)
