"""The loops that run for each hit and each value, whatever its kind."""

from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from typing import Any

import cython

_STARS = bytes(byte if byte < 0x20 else ord("*") for byte in range(256))
_RUNS = [b"*" * length for length in range(256)]


@cython.cclass
class HitCollector:
    """The hits of one scan by their sources' keys. It stops the scan at the `most`th that ends after `start`."""

    _hits: dict[object, Any]
    _keys: list[object]
    _start: cython.Py_ssize_t
    _room: cython.Py_ssize_t
    _last: cython.Py_ssize_t
    _ordered: cython.bint

    def __init__(self, hits: dict[object, Any], keys: list[object], start: int, most: int) -> None:
        self._hits, self._keys, self._start, self._room = hits, keys, start, most
        self._last, self._ordered = 0, True

    def is_ordered(self) -> bool:
        """Whether the hits came in order of their ends, which Hyperscan does not promise."""
        return bool(self._ordered)


def note(trigger: cython.Py_ssize_t, start: object, end: Any, flags: object, collector: HitCollector) -> bool | None:
    """Hyperscan's callback."""
    key = collector._keys[trigger]
    spans: list[object] | None = collector._hits.get(key)
    if spans is None:
        spans = collector._hits[key] = []
    spans.append((start, end))
    index: cython.Py_ssize_t = end
    if index < collector._last:
        collector._ordered = False
    collector._last = index
    collector._room -= index > collector._start
    return None if collector._room else True


def shifted(spans: Iterable[tuple[int, int]], shift: cython.longlong) -> list[tuple[int, int]]:
    moved = []
    start: cython.longlong
    end: cython.longlong
    for start, end in spans:
        moved.append((start + shift, end + shift))
    return moved


def between(spans: Iterable[tuple[int, int]], low: cython.longlong, high: cython.longlong) -> list[tuple[int, int]]:
    """The spans that start from `low` up to `high`."""
    kept = []
    for span in spans:
        start: cython.longlong = span[0]
        if low <= start < high:
            kept.append(span)
    return kept


def ending_after(spans: Iterable[tuple[int, int]], offset: cython.longlong) -> list[tuple[int, int]]:
    kept = []
    for span in spans:
        end: cython.longlong = span[1]
        if end > offset:
            kept.append(span)
    return kept


def with_new_ends(spans: Iterable[tuple[int, int]], known: Iterable[tuple[int, int]]) -> Iterable[int]:
    """The start of the last span with each end, unless that end is zero or a `known` span has it."""
    starts = {span[1]: span[0] for span in spans}
    starts.pop(0, None)
    for span in known:
        starts.pop(span[1], None)
    return starts.values()


def distinct(by_kind: Mapping[str, Iterable[tuple[int, int]]]) -> list[tuple[int, int, str]]:
    """The values in order. Those of one kind that overlap are one value, which two finders have found."""
    found: list[tuple[int, int, str]] = []
    start: cython.longlong
    end: cython.longlong
    for kind, spans in by_kind.items():
        first: cython.longlong = -1
        last: cython.longlong = -1
        for start, end in sorted(spans):
            if start >= last:
                if first >= 0:
                    found.append((first, last, kind))
                first = start
            last = max(last, end)
        if first >= 0:
            found.append((first, last, kind))
    found.sort()
    return found


@cython.cfunc
def _stars(data: bytes, start: cython.Py_ssize_t, end: cython.Py_ssize_t) -> bytes | None:
    """A star for each character, if each is printable ASCII or has two bytes."""
    count: cython.Py_ssize_t = 0
    while start < end:
        byte: cython.int = data[start]
        if 0xC2 <= byte <= 0xDF and start + 1 < end and 0x80 <= data[start + 1] <= 0xBF:
            start += 1
        elif not 0x20 <= byte < 0x80:
            return None
        start += 1
        count += 1
    return _RUNS[count] if count < 256 else b"*" * count


def paint(
    data: bytes,
    offset: cython.longlong,
    values: Iterable[tuple[int, int]],
    has_tokens: cython.bint,
    star: Callable[[bytes], bytes],
) -> bytes:
    """Stars the values in `data`, which is at `offset` in its stream, but not the escapes and line breaks inside them.

    The values are sorted. They may overlap or overhang. `star` is for one that has more than ASCII text.
    """
    pieces: list[bytes] = []
    done: cython.longlong = 0
    start: cython.longlong
    end: cython.longlong
    for start, end in values:
        start, end = max(start - offset, done), min(end - offset, len(data))
        if start >= end:
            continue
        pieces.append(data[done:start])
        done = end
        stars = _stars(data, start, end)
        if stars is None:
            value = data[start:end]
            stars = value.translate(_STARS) if not has_tokens and value.isascii() else star(value)
        pieces.append(stars)
    pieces.append(data[done:])
    return b"".join(pieces)


def masked(
    data: bytes,
    found: Sequence[tuple[int, int, str]],
    revealed: Container[str],
    styled: frozenset[str],
    style: Callable[[set[str], str], str],
) -> bytes:
    """Masks each run of overlapping values: by `style` if all of its kinds are `styled`, and otherwise with stars."""
    values = [value for value in found if value[2] not in revealed] if revealed else list(found)
    pieces: list[bytes] = []
    done: cython.Py_ssize_t = 0
    place: cython.Py_ssize_t = 0
    while place < len(values):
        first: cython.Py_ssize_t = place
        start: cython.Py_ssize_t = values[place][0]
        end: cython.Py_ssize_t = values[place][1]
        place += 1
        while place < len(values) and values[place][0] < end:
            other: cython.Py_ssize_t = values[place][1]
            end = max(end, other)
            place += 1
        pieces.append(data[done:start])
        done = end
        kinds = {value[2] for value in values[first:place]} if styled else None
        if kinds and kinds <= styled:
            text = style(kinds, data[start:end].decode(errors="surrogateescape"))
            pieces.append(text.encode(errors="surrogateescape"))
        else:
            stars = _stars(data, start, min(end, len(data)))
            pieces.append(b"*" * len(data[start:end].decode(errors="surrogateescape")) if stars is None else stars)
    pieces.append(data[done:])
    return b"".join(pieces)
