"""Masks a command or a statement for the log and for approvers, who must be able to read all that it would run.

A label says nothing of where a shell or a server ends its value, as in `A_PASSWORD=x;reboot`. So a value that was found
by what stands around it is masked only within one argument, constant or comment. A value that is recognised on its own,
such as a card's number, is masked wherever it stands.

Texts are read here with one character a byte, since that is how the masker counts.
"""

from array import array
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import accumulate, chain

from bastion.masking import Masker
from bastion.masking.engine import Found
from bastion.masking.layouts.finder import SEPARATOR
from protocols.contract import Syntax
from protocols.shell.inert import Passage, Span, passages
from protocols.sql.inert import inert_spans
from protocols.transport.pacing import LARGE, batches, checkpoint

_APART = b"\n%b\n" % SEPARATOR
# How often the rest of a value that ran past its argument is searched for further values.
_ROUNDS = 16
_NEVER_MASKED = "\r\n"


def redacted_command(redactor: Masker, text: str, syntax: Syntax) -> str:
    data = text.encode(errors="replace")
    found = values_in(redactor, data)
    if (first := next(found, None)) is None:
        return text
    line = text if len(text) == len(data) and text.isascii() else data.decode("latin-1")
    parts = passages(line) if syntax == "shell" else [Passage(line, range(len(line)), syntax)]
    values: Iterator[_Value] = ((0, start, end) for start, end, _ in chain([first], found))
    if [part.text for part in parts] != [line]:
        values = _found_apart(redactor, parts, [(number, 0, len(each.text)) for number, each in enumerate(parts)])
    hidden, inert = bytearray(len(data)), cache(lambda number: _Inert(parts[number]))
    for batch in batches(values):
        for number, start, end in _maskable(redactor, parts, batch, inert):
            places = parts[number].places[start:end]
            if isinstance(places, range):
                hidden[places.start : places.stop] = b"\1" * len(places)
            else:
                for place in filter((0).__le__, places):
                    hidden[place] = 1
    return "".join(map("".join, batches(_starred(data, hidden))))


def values_in(redactor: Masker, data: bytes) -> Iterator[Found]:
    """As `Masker.find`, for a text that may be long."""
    checkpoint(len(data))
    if len(data) <= LARGE:
        return iter(redactor.find(data))
    return chain.from_iterable(redactor.find_in_slices(data[at : at + LARGE] for at in range(0, len(data), LARGE)))


# A passage's number, and a span of its text.
_Value = tuple[int, int, int]


def _found_apart(redactor: Masker, parts: Sequence[Passage], where: Sequence[_Value]) -> Iterator[_Value]:
    """The values in some spans, each read without the others."""
    texts = [parts[number].text[start:end].encode("latin-1") for number, start, end in where]
    offsets = [0, *accumulate(len(text) + len(_APART) for text in texts)]
    for first, last, _ in values_in(redactor, _APART.join(texts)):
        index = bisect_right(offsets, first) - 1
        number, start, end = where[index]
        shift = start - offsets[index]
        if first + shift < end:
            yield number, first + shift, min(last + shift, end)


def _maskable(
    redactor: Masker, parts: Sequence[Passage], values: list[_Value], inert: Callable[[int], "_Inert"]
) -> Iterator[_Value]:
    for _ in range(_ROUNDS):
        overrun, rests = [], []
        for number, start, end in values:
            checkpoint()
            spans, reach = inert(number).within(start, end)
            yield from ((number, *span) for span in spans)
            if sum(last - first for first, last in spans) < end - start:
                overrun.append((number, start, end))
                rests += [(number, reach, end)] * (start < reach < end)
        if not overrun:
            return
        yield from set(overrun).intersection(_found_apart(redactor, parts, overrun))
        values = list(_found_apart(redactor, parts, rests))


class _Inert:
    """The spans of one passage that are not run."""

    def __init__(self, passage: Passage) -> None:
        self._is_shell = passage.syntax == "shell"
        # In SQL, no constant is run, however many of them a value covers, so all are of one group.
        spans = sorted((*span, group) for group, spans in enumerate(passage.inert) for span in spans)
        in_sql = ((*span, 0) for span in inert_spans(passage.text, passage.syntax))
        self._starts, self._ends, self._groups = array("I"), array("I"), array("I")
        for start, end, group in spans if self._is_shell else in_sql:
            self._starts.append(start)
            self._ends.append(end)
            self._groups.append(group)
        self._text = passage.text

    def within(self, start: int, end: int) -> tuple[list[Span], int]:
        """What may be masked of a value, which is its part in the argument that it starts in, and where that ends."""
        spans: list[Span] = []
        first = index = bisect_right(self._ends, start)
        while index < len(self._ends) and self._starts[index] < end and self._groups[index] == self._groups[first]:
            if not spans and self._is_shell and self._text[start : self._starts[index]].strip("'\"$"):
                return [], self._starts[index]
            spans.append((max(self._starts[index], start), min(self._ends[index], end)))
            index += 1
        return spans, spans[-1][1] if spans else end


def _starred(data: bytes, hidden: bytearray) -> Iterator[str]:
    done = 0
    while (start := hidden.find(1, done)) >= 0:
        end = len(data) if (stop := hidden.find(0, start)) < 0 else stop
        yield data[done:start].decode(errors="ignore")
        value = data[start:end].decode(errors="replace")
        is_plain = "\n" not in value and "\r" not in value
        yield "*" * len(value) if is_plain else "".join(each if each in _NEVER_MASKED else "*" for each in value)
        done = end
    yield data[done:].decode(errors="ignore")
