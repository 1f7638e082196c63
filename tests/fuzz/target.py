"""What a fuzz target is, and the few things that all of them need."""

import asyncio
import functools
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

FINDINGS = Path(__file__).with_name("findings")


@dataclass(frozen=True)
class Target:
    # Called with an input's first byte, which picks among settings and sizes of cut, and with the rest.
    check: Callable[[int, bytes], object]
    # What the parser says that it raises. Anything else is a finding.
    declared: tuple[type[Exception], ...]
    seeds: tuple[bytes, ...]

    @property
    def name(self):
        return self.check.__name__

    def __call__(self, data):
        """Whether the input was taken."""
        try:
            self.check(data[0] if data else 0, data[1:])
        except self.declared:
            return False
        return True

    def examples(self):
        return [bytes([choice]) + seed for seed in self.seeds for choice in (0, 1, 2, 3, 255)]


def target(*declared, seeds):
    return lambda check: Target(check, declared, tuple(seeds))


def cut(choice, data):
    """A long input gets few pieces, so that the time that it takes is the parser's own."""
    size = max(1 + choice % 7, len(data) // 512)
    return [data[at : at + size] for at in range(0, len(data), size)]


def same_however_cut(read, choice, data, *declared):
    """What `read(pieces)` returns. If it refuses the input, it must do so in either form."""

    def outcome(pieces):
        try:
            return read(pieces), None
        except declared as error:
            return None, error

    (whole, refusal), (pieced, other) = outcome([data] if data else []), outcome(cut(choice, data))
    assert (whole, bool(refusal)) == (pieced, bool(other)), "the result depends on where the input is cut"
    if refusal:
        raise refusal
    return whole


def now(coroutine):
    """The result of a coroutine that never has to wait."""
    try:
        coroutine.send(None)
    except StopIteration as stop:
        return stop.value
    raise AssertionError("it waits, though all its input is there")


@functools.cache
def _runner():
    return asyncio.Runner()


def on_a_loop(coroutine):
    """The result of a coroutine that may hand its work to a thread, as an analysis does whenever it is slow."""
    return _runner().run(coroutine)


class Tape:
    """A stream that gives these pieces and then ends, and keeps what is written to it."""

    def __init__(self, pieces=()):
        self._pieces = iter(pieces)
        self.written = bytearray()

    async def read(self):
        return next(self._pieces, b"")

    async def write(self, data, stderr=False):
        self.written += b"" if stderr else data
