"""Measures what a relay's loop does between two of its turns, for which every other session waits."""

import mmap
import struct
import sys
from typing import NamedTuple

from tests.harness.forks import Script
from tests.harness.waiting import until

# How often it has been reset, how often the relay has seen that, and then the fields of `Step`.
_LAYOUT = struct.Struct("qqqqqd")
_METERED = Script(f"""
import asyncio, mmap, runpy, struct, sys, threading, time
import hyperscan, pgparse
from bastion.server import wiring

layout, counts_calls = struct.Struct({_LAYOUT.format!r}), sys.argv.pop(1) == "calls"
with open(sys.argv.pop(1), "r+b") as file:
    shared = mmap.mmap(file.fileno(), 0)
work = [0, 0, 0]

def counted(place, amount):
    work[place] += amount if threading.current_thread() is threading.main_thread() else 0

def on_call(frame, event, argument):
    work[0] += event == "call" or event == "c_call"

class Database(hyperscan.Database):
    def scan(self, data, *arguments, **options):
        counted(1, len(data))
        return super().scan(data, *arguments, **options)

def parse(text, real=pgparse.parse):
    counted(2, len(text))
    return real(text)

def turn(before):
    now = time.thread_time()
    resets, seen, *most = layout.unpack_from(shared)
    most = map(max, most, (*work, now - before)) if resets == seen else (0, 0, 0, 0)
    shared[8:] = layout.pack(0, resets, *most)[8:]
    work[:] = 0, 0, 0
    asyncio.get_running_loop().call_later(0.001, turn, now)

async def serve(*arguments, real=wiring.serve):
    turn(time.thread_time())
    sys.setprofile(on_call if counts_calls else None)
    await real(*arguments)

hyperscan.Database, pgparse.parse, wiring.serve = Database, parse, serve
runpy.run_module("bastion", run_name="__main__")
""")


class Step(NamedTuple):
    """The most that was done between two turns: calls, bytes given to the two large C libraries, and processor time."""

    calls: int
    scanned: int
    parsed: int
    seconds: float


class Meter:
    """For a bastion that is yet to start. Counting calls makes it several times slower."""

    def __init__(self, bastion, *, calls):
        path = bastion.folder / "meter"
        path.write_bytes(bytes(_LAYOUT.size))
        with path.open("r+b") as file:
            self._shared = mmap.mmap(file.fileno(), 0)
        stock, metered = bastion.command, [sys.executable, "-c", _METERED, "calls" if calls else "time", str(path)]
        bastion.command = lambda *words: [*metered, *stock(*words)[3:]] if words == ("serve",) else stock(*words)

    def reset(self):
        resets = _LAYOUT.unpack_from(self._shared)[0] + 1
        self._shared[:8] = struct.pack("q", resets)
        until(lambda: _LAYOUT.unpack_from(self._shared)[1] == resets, "a turn of the relay's loop")

    @property
    def longest(self):
        return Step(*_LAYOUT.unpack_from(self._shared)[2:])
