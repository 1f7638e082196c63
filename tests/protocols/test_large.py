import asyncio
import re
import threading
from types import SimpleNamespace

from protocols.transport import large
from protocols.transport.pacing import in_thread


def test_a_large_message_goes_out_in_slices_and_nothing_comes_between_them():
    written, turns = [], []

    async def write(data):
        written.append(data)

    async def main():
        writer, stream = large.SlicedWriter(), SimpleNamespace(write=write)
        long = asyncio.create_task(writer.write(stream, [b"a", bytes(5 * large.LARGE)]))
        while len(written) < 2:
            await asyncio.sleep(0)
            turns.append(len(written))
        long.cancel()
        await writer.write(stream, [b"z"])

    asyncio.run(main())
    assert b"".join(written) == b"a" + bytes(5 * large.LARGE) + b"z"
    assert max(map(len, written)) == large.LARGE and turns == [1, 2]


def test_work_in_a_thread_stops_at_the_next_slice_once_its_caller_is_cancelled():
    begun, cancelled, ended, seen = threading.Event(), threading.Event(), threading.Event(), []

    def work():
        try:
            for piece in large.slices(b"abc", 1):
                seen.append(piece)
                begun.set()
                cancelled.wait(10)
        finally:
            ended.set()

    async def main():
        task = asyncio.create_task(in_thread(work))
        await asyncio.to_thread(begun.wait, 10)
        task.cancel()
        await asyncio.wait([task])
        cancelled.set()

    asyncio.run(main())
    assert ended.wait(10) and seen == [b"a"]


def test_a_match_is_found_across_the_edge_of_a_slice():
    data = bytes(large.SLICE - 1) + b"ab" + bytes(9)
    assert large.contains(re.compile(b"ab"), data) and not large.contains(re.compile(b"ab"), data, 0, large.SLICE)


def test_a_message_that_comes_in_pieces_is_whole_and_leaves_the_rest():
    data = bytes(range(251)) * 4000
    for size in (10, large.LARGE, len(data) - 7):
        message = large.PartialMessage(size)
        rest = b"".join(map(message.add, large.slices(data, 100_000)))
        assert (message.missing, message.whole(), rest) == (0, data[:size], data[size:])
        assert large.part(data, 3, size + 9) == data[3 : size + 9]
