"""The loops that run for each hit and each value, whatever its kind."""

from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from typing import Any

import cython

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


@cython.cclass
class Lines:
    """The lines of a text that end where some hits do, as a text of their own that begins with a line feed."""

    _lines: list[bytes]
    # For each line, where it ends in that text, and how much later it is in the whole.
    _ends: list[int]
    _shifts: list[int]

    def __init__(self, text: bytes, hits: list[tuple[int, int]]) -> None:
        self._lines, self._ends, self._shifts = [b"\n"], [1], [0]
        size: cython.Py_ssize_t = 1
        for hit in hits:
            end: cython.Py_ssize_t = hit[1]
            start: cython.Py_ssize_t = text.rfind(b"\n", 0, end - 1) + 1
            size += end - start
            self._lines.append(text[start:end])
            self._ends.append(size)
            self._shifts.append(end - size)

    def joined(self) -> bytes:
        return b"".join(self._lines)

    def index_of(self, index: int) -> int:
        """What ends after this index of the whole text, ends after the result in the joined one."""
        for line in range(1, len(self._ends)):
            if self._ends[line] + self._shifts[line] >= index:
                return max(index - self._shifts[line], self._ends[line - 1])
        return self._ends[-1]

    def in_text(self, spans: list[tuple[int, int]]) -> list[tuple[int, int]]:
        """Moves spans, which are in order of their ends, from the joined text to the whole."""
        moved = []
        line: cython.Py_ssize_t = 0
        line_end: cython.Py_ssize_t = 1
        start: cython.Py_ssize_t
        end: cython.Py_ssize_t
        for start, end in spans:
            while line_end < end:
                line += 1
                line_end = self._ends[line]
            shift: cython.Py_ssize_t = self._shifts[line]
            moved.append((start + shift, end + shift))
        return moved


def shifted(spans: list[tuple[int, int]], shift: cython.longlong) -> list[tuple[int, int]]:
    moved = []
    start: cython.longlong
    end: cython.longlong
    for start, end in spans:
        moved.append((start + shift, end + shift))
    return moved


@cython.cfunc
def _start(span: tuple[int, int]) -> cython.longlong:
    return span[0]


@cython.cfunc
def _end(span: tuple[int, int]) -> cython.longlong:
    return span[1]


@cython.cfunc
def _index(index: cython.longlong) -> cython.longlong:
    return index


def between(spans: list[tuple[int, int]], low: cython.longlong, high: cython.longlong) -> list[tuple[int, int]]:
    """The spans that start from `low` up to `high`."""
    return [span for span in spans if low <= _start(span) < high]


def ending_after(spans: list[tuple[int, int]], offset: cython.longlong) -> list[tuple[int, int]]:
    return [span for span in spans if _end(span) > offset]


def starts_from(starts: set[Any], offset: cython.longlong) -> set[Any]:
    return {start for start in starts if _index(start) >= offset}


def add_starts(starts: set[Any], spans: list[tuple[int, int]]) -> None:
    for span in spans:
        starts.add(span[0])


def with_new_ends(spans: list[tuple[int, int]], known: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """The last span with each end, unless a `known` span has that end."""
    by_end = {span[1]: span for span in spans}
    for span in known:
        by_end.pop(span[1], None)
    return list(by_end.values())


def distinct(by_kind: Mapping[str, Iterable[tuple[int, int]]], shift: cython.longlong) -> list[tuple[int, int, str]]:
    """The values in order, moved by `shift`. Those of one kind that overlap are one value that was found twice."""
    found: list[tuple[int, int, str]] = []
    start: cython.longlong
    end: cython.longlong
    for kind, spans in by_kind.items():
        first: cython.longlong = -1
        last: cython.longlong = -1
        for start, end in sorted(spans):
            if start + shift >= last:
                if first >= 0:
                    found.append((first, last, kind))
                first = start + shift
            last = max(last, end + shift)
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


def paint(data: bytes, offset: cython.longlong, values: list[tuple[int, int]]) -> bytes | None:
    """Stars the values in `data`, which is at `offset` by their count. They may overlap or overhang.

    It returns None if one has a control character other than a line break, or a character of more than two bytes.
    """
    painted: bytearray = bytearray(data)
    # The second byte of a character is marked with one that UTF-8 never uses, and is then taken out.
    is_marked: cython.bint = False
    index: cython.longlong
    end: cython.longlong
    for index, end in values:
        index, end = max(index - offset, 0), min(end - offset, len(data))
        while index < end:
            byte: cython.int = data[index]
            if 0x20 <= byte < 0x80:
                painted[index] = 42
            elif 0xC2 <= byte <= 0xDF and index + 1 < end and 0x80 <= data[index + 1] <= 0xBF:
                painted[index], painted[index + 1], is_marked = 42, 0xFF, True
                index += 1
            elif byte not in (10, 13):
                return None
            index += 1
    if not is_marked:
        return bytes(painted)
    return None if b"\xff" in data else bytes(painted.replace(b"\xff", b""))


@cython.cfunc
def _reach(
    text: bytes, index: cython.Py_ssize_t, step: cython.Py_ssize_t, most: cython.Py_ssize_t
) -> cython.Py_ssize_t:
    """How many bytes from `index` on are signs and then one word, on this line and before the next star."""
    count: cython.Py_ssize_t = 0
    in_word: cython.bint = False
    while count < most and 0 <= index < len(text):
        byte: cython.int = text[index]
        if 48 <= byte <= 57 or 97 <= byte | 32 <= 122:
            in_word = True
        elif byte == 42 or byte == 10 or byte == 13 or (in_word and byte != 45 and byte != 95):
            break
        index += step
        count += 1
    return count


def runs_of_stars(text: bytes, reach: cython.Py_ssize_t) -> dict[bytes, int]:
    """Counts each run of stars, and any `@` after it, with up to `reach` bytes towards the word on either side."""
    counts: dict[bytes, int] = {}
    start: cython.Py_ssize_t = text.find(b"*")
    while start >= 0:
        end: cython.Py_ssize_t = start + 1
        while end < len(text) and text[end] == 42:
            end += 1
        end += end < len(text) and text[end] == 64
        run = text[start - _reach(text, start - 1, -1, reach) : end + max(_reach(text, end, 1, reach), 1)]
        counts[run] = counts.get(run, 0) + 1
        start = text.find(b"*", end)
    return counts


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
