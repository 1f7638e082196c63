"""What a change of a column's type does to the values in it. Types are written as `varchar(80)` or `int unsigned`."""

import math
import re
from dataclasses import dataclass, replace
from typing import Literal

# "keeps": every value fits. "checks": it fails if one does not, and that tells little. "probes": that tells more.
# "loses": it rounds or cuts values without an error.
Change = Literal["keeps", "checks", "probes", "loses"]

# A narrowing to at least this many characters or digits can tell only that some value is unusually long.
FEWEST_CHARACTERS = 30
FEWEST_DIGITS = 9
# It follows a type whose character set may lack some characters.
RECODED = " in that character set"

_WRITTEN = re.compile(r"(?P<name>[^( ]*)(?:\((?P<sizes>.*)\))?(?P<rest>[^)]*)", re.DOTALL)
_LABEL = re.compile(r"'(?:[^']|'')*'")
_TEXTS = {"varchar": math.inf, "bpchar": math.inf, "citext": math.inf, "char": 1}
_TEXTS |= {"tinytext": 63, "text": 16_383, "mediumtext": 4_194_303, "longtext": math.inf}
_BYTES = {
    "bytea": math.inf,
    "varbinary": 0,
    "tinyblob": 255,
    "blob": 65_535,
    "mediumblob": 1 << 24,
    "longblob": 1 << 32,
}
_BITS = {"tinyint": 8, "smallint": 16, "mediumint": 24, "int": 32, "bigint": 64, "int2": 16, "int4": 32, "int8": 64}
_FLOATS = {"float": 24, "float4": 24, "double": 53, "float8": 53}
# The digits of a second that each has by default. MySQL's TIMESTAMP holds too few years to be among them.
_MOMENTS = {"date": -1, "datetime": 0, "timestamp without time zone": 6, "timestamp with time zone": 6}
# The longest text that a value of each family becomes.
_AS_TEXT = {"moment": 32, "uuid": 36, "float": 24}


@dataclass(frozen=True)
class _Type:
    family: str
    # The most characters, bytes or bits of precision; for an exact number, the power of ten that it stays under.
    size: float = math.inf
    # The digits after the point.
    scale: float = 0
    unsigned: bool = False
    labels: frozenset[str] = frozenset()


def is_json(written: str) -> bool:
    return written in ("json", "jsonb")


def is_text(written: str) -> bool:
    return _parsed(written.removesuffix("[]")).family == "text"


def change(old: str, new: str) -> Change:
    if old == new:
        return "keeps"
    if new.endswith(RECODED):
        otherwise = change(old, new.removesuffix(RECODED))
        return "checks" if otherwise == "keeps" else otherwise
    if old.endswith("[]") and new.endswith("[]"):
        return change(old[:-2], new[:-2])
    before, after = _parsed(old), _parsed(new)
    if after.family == "text" and before.family not in ("text", "bytes"):
        digits = math.ceil(min(before.size, 1000)) + before.scale + 2
        before = _Type("text", digits if before.family == "number" else _AS_TEXT.get(before.family, math.inf))
    elif before.family == "text" and after.family in ("number", "moment", "uuid", "json"):
        if after.family == "number" and after.size < FEWEST_DIGITS:
            return "probes"
        return "checks"
    elif before.family == "number" and after.family == "float":
        return "keeps" if before.size + before.scale <= after.size * math.log10(2) else "loses"
    if before.family != after.family:
        return "probes" if "text" in (before.family, after.family) else "loses"
    return _within_family(before, after)


def _within_family(before: _Type, after: _Type) -> Change:
    if after.scale < before.scale or (after.family == "float" and after.size < before.size):
        return "loses"
    if not before.labels <= after.labels:
        return "probes"
    if after.size >= before.size:
        return "checks" if after.unsigned and not before.unsigned else "keeps"
    return "checks" if after.size >= (FEWEST_DIGITS if after.family == "number" else FEWEST_CHARACTERS) else "probes"


def _parsed(written: str) -> _Type:
    found = _WRITTEN.fullmatch(written)
    if found is None or written.endswith("[]"):
        return _Type(written)
    name, inside = found["name"], found["sizes"] or ""
    if name in ("enum", "set"):
        return _Type(name, labels=frozenset(_LABEL.findall(inside)))
    if not re.fullmatch(r"(\d{1,10}(,\d{1,10})?)?", inside):
        return _Type(written)
    sizes = [int(each) for each in inside.split(",") if each]
    if number := _number(name, sizes):
        unsigned = "unsigned" in found["rest"] or "zerofill" in found["rest"]
        return replace(number, size=number.size + math.log10(2) * (unsigned and name in _BITS), unsigned=unsigned)
    for family, usual in (("text", _TEXTS), ("bytes", _BYTES)):
        if name in usual:
            return _Type(family, sizes[0] if sizes else usual[name])
    if (moment := name + found["rest"]) in _MOMENTS:
        return _Type("moment", scale=sizes[0] if sizes else _MOMENTS[moment])
    return _Type("json" if is_json(name) else written)


def _number(name: str, sizes: list[int]) -> _Type | None:
    if name in _BITS:
        return _Type("number", (_BITS[name] - 1) * math.log10(2))
    if name in _FLOATS and not sizes:
        return _Type("float", _FLOATS[name])
    if name == "numeric" and not sizes:
        return _Type("number", scale=math.inf)
    if name in ("numeric", "decimal"):
        digits, scale, *_ = (*(sizes or [10]), 0)
        return _Type("number", digits - scale, scale)
    return None
