"""Throughput beside the standard library's `re`, and the cost of hostile input."""

import random
import re
import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise
from pathlib import Path

from bastion.masking import Masker
from bastion.masking.detectors import BUILT_IN
from benchmarks.masking import texts
from benchmarks.turns import take_turns
from protocols.transport.streams import CHUNK

FLOODS = {
    "Random bytes": (b"", random.Random(1).randbytes(1 << 17)),
    "Invalid UTF-8": (b"", b"\xe4\xb8\xff"),
    "An endless word": (b"", b"a"),
    "An endless number": (b"", b"1"),
    "An unfinished escape": (b"\x1b]0;", b"a;"),
    "Colour codes": (b"", b"a\x1b[31m"),
    "Backspaces": (b"", b"a\b"),
    "Near CPFs": (b"", b"529.982.247-26 "),
    "Near cards": (b"", b"4111 "),
    "Near addresses": (b"", b"a@"),
    "Near phones": (b"", b"+1 2 3 4 "),
    "Keywords": (b"", b"cep,"),
    "Near tokens": (b"", b"-eyJaaaaaaa"),
    "An endless table": (b"last_name,dob\n", b"Quorn,1990-01-02\n"),
    "An endless header": (b"", b"last_name,"),
    "Endless headers": (b"", b"last_name,dob\n"),
    "An endless INSERT": (b"insert into t (dob) values ", b"('1990-01-02'),"),
    "Labelled keys": (b"", b'"name": "Quorn", '),
    "Options": (b"mysql", b" -p "),
    "Passwords": (b"", b"password "),
    "Names": (b"", b"Ana Lima, "),
    "Escapes": (b"", b"%2540"),
}


def _slices(masker: Masker, data: bytes) -> tuple[float, int, float]:
    """Feeds a stream as the relay does. Returns the seconds in all, the most held back, and the slowest slice's."""
    stream, start, held, most, times = masker.stream(terminal=True), 0, 0, 0, [time.process_time()]
    while start < len(data):
        if size := stream.slice_size(data, start, in_steps=True):
            held += size - len(stream.feed(data[start : start + size])[1])
        start, most = start + size, max(most, held)
        times.append(time.process_time())
    stream.close()
    times.append(time.process_time())
    return times[-1] - times[0], most, max(later - earlier for earlier, later in pairwise(times))


def _stream(masker: Masker, data: bytes) -> None:
    stream = masker.stream(terminal=True)
    for start in range(0, len(data), CHUNK):
        stream.feed(data[start : start + CHUNK])
    stream.close()


def _seconds(work: Callable[[], object]) -> float:
    began = time.process_time()
    work()
    return time.process_time() - began


def turns_beside_re(masker: Masker, data: bytes, rounds: int) -> dict[str, list[float]]:
    """`re` only searches for the engine's triggers, together or one by one, whichever is faster. It checks nothing."""
    triggers = [trigger for sources in BUILT_IN.values() for source in sources for trigger in source.triggers]
    each, together = [re.compile(trigger) for trigger in triggers], re.compile(b"|".join(triggers))
    ways = {
        "each": lambda: [pattern.findall(data) for pattern in each],
        "together": partial(together.findall, data),
        "32 KiB chunks": partial(_stream, masker, data),
        "the relay's slices": partial(_slices, masker, data),
    }
    samples = take_turns(ways, rounds, _seconds)
    return {"`re`": min(samples.pop("each"), samples.pop("together"), key=statistics.median), **samples}


def beside_re(masker: Masker, corpus: Path | None) -> Iterator[tuple[str, ...]]:
    samples = {"Ordinary logs": texts.logs(10_000), "CSV, four values a row": texts.customers(10_000)}
    if corpus:
        samples["The corpus's command output"] = (corpus / "negatives.txt").read_bytes() * 3
    for name, data in samples.items():
        theirs, ours, sliced = (
            len(data) / statistics.median(s) / 1e6 for s in turns_beside_re(masker, data, 3).values()
        )
        yield name, f"{ours:.1f} MB/s", f"{sliced:.1f} MB/s", f"{theirs:.1f} MB/s", f"{ours / theirs:.0f}x"


def floods(masker: Masker) -> Iterator[tuple[str, ...]]:
    """The rate is the same at both sizes if the time is linear."""
    for name, (head, unit) in FLOODS.items():
        small, large = (head + unit * (kilobytes * 1024 // len(unit)) for kilobytes in (128, 512))
        (first, held, _), (second, _, slowest) = _slices(masker, small), _slices(masker, large)
        rates = (f"{len(data) / seconds / 1e6:.2f} MB/s" for data, seconds in ((small, first), (large, second)))
        yield name, *rates, f"{held} bytes", f"{slowest * 1e3:.0f} ms"
