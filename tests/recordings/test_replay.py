import asyncio
from itertools import count

import pytest

from recordings.cast import BadCast, CastEvent
from recordings.replay import frames, play

ABC = [CastEvent(1, "o", "a"), CastEvent(2, "o", "b"), CastEvent(3, "o", "c")]


async def batches(events, idle=2.0):
    for batch in frames(events, idle):
        yield batch


class Viewer:
    """Presses `keys[text]` when that text is shown. Time passes only while the player sleeps."""

    def __init__(self, keys=()):
        self.now, self.shown, self.keys = 0.0, [], dict(keys)
        self.pressed = asyncio.Queue()

    async def sleep(self, seconds):
        self.now += seconds

    async def write(self, data):
        self.shown.append((self.now, data))
        for key in self.keys.get(data, ()):
            self.pressed.put_nowait(key)
        await self.settle()

    async def settle(self):
        for _ in range(50):
            await asyncio.sleep(0)

    async def play(self, events, idle=2.0, **options):
        await play(
            batches(events, idle), self.write, self.pressed.get, now=lambda: self.now, sleep=self.sleep, **options
        )
        return self.shown[:-1]


def played(events, keys=(), **options):
    async def main():
        shown = await Viewer(keys).play(events, **options)
        assert len(asyncio.all_tasks()) == 1
        return shown

    return asyncio.run(main())


def test_speed_and_idle_time():
    events = [CastEvent(1, "o", "a"), CastEvent(50, "r", "1x1"), CastEvent(70, "o", "\a"), CastEvent(99, "o", "b")]
    assert played(events) == [(1, b"a"), (3, b"b")]
    assert played(events, speed=2, idle=10) == [(0.5, b"a"), (5.5, b"b")]


@pytest.mark.parametrize("options", [{"speed": 0}, {"speed": float("nan")}, {"idle": -1}])
def test_a_pace_that_makes_no_sense(options):
    with pytest.raises(ValueError):
        played(ABC, **options)


def test_keys_change_the_speed_within_bounds():
    assert played(ABC, {b"a": [b"+"], b"b": [b"--"]}) == [(1, b"a"), (1.5, b"b"), (3.5, b"c")]
    assert played(ABC, {b"a": [b"-" * 2000], b"b": [b"+" * 2000]})[1:] == [(17, b"b"), (17 + 1 / 64, b"c")]


@pytest.mark.parametrize("keys", [[b"q"], [b"\x03"], [b" ", b"q"]])
def test_quitting_an_endless_recording(keys):
    assert played((CastEvent(at, "o", "a") for at in count()), {b"a": keys}) == [(0, b"a")]


@pytest.mark.parametrize("resume", [b" ", b""])
def test_pause_step_and_resume(resume):
    async def main():
        viewer = Viewer({b"a": [b" "], b"b": []})
        playing = asyncio.create_task(viewer.play(ABC))
        while not viewer.shown:
            await viewer.settle()
        for key, shown in [(b"x", 1), (b".", 2)]:
            viewer.pressed.put_nowait(key)
            for _ in range(5):
                await viewer.settle()
            assert len(viewer.shown) == shown
        viewer.pressed.put_nowait(resume)
        assert await playing == [(1, b"a"), (1, b"b"), (2, b"c")]

    asyncio.run(main())


def test_output_is_filtered():
    def events():
        yield from [CastEvent(0, "o", "a\x1b]52;c;"), CastEvent(0, "o", "aGk=\ab\x1b["), CastEvent(0, "o", "6n\x1b")]

    assert played(events()) == [(0, b"a"), (0, b"b")]


def test_only_modes_that_were_shown_are_switched_off():
    events = [CastEvent(0, "o", "a"), CastEvent(1, "o", "\x1b[?1049h"), CastEvent(2, "o", "\x1b[?1049l")]
    for keys, left in [({b"a": [b"q"]}, False), ({b"\x1b[?1049h": [b"q"]}, True), ({}, False)]:
        viewer = Viewer(keys)
        asyncio.run(viewer.play(events))
        assert b"\x1b[?25h" in viewer.shown[-1][1]
        assert (b"\x1b[?1049l" in viewer.shown[-1][1]) == left


def test_a_damaged_cast_plays_up_to_the_damage():
    def events():
        yield ABC[0]
        raise BadCast("line 3")

    viewer = Viewer()
    with pytest.raises(BadCast):
        asyncio.run(viewer.play(events()))
    assert viewer.shown[0] == (1, b"a")
    assert b"\x1b[0m" in viewer.shown[1][1]


def test_cancelling_while_a_batch_is_awaited_restores_the_terminal():
    async def main():
        viewer, reading = Viewer(), asyncio.Event()

        async def never():
            reading.set()
            yield await asyncio.Future()

        playing = asyncio.create_task(play(never(), viewer.write, viewer.pressed.get))
        await reading.wait()
        playing.cancel()
        await asyncio.wait([playing])
        assert (playing.cancelled(), len(viewer.shown)) == (True, 1)

    asyncio.run(main())


def test_a_key_or_its_failure_ends_a_long_wait():
    async def main():
        asleep = asyncio.Event()

        async def for_ever(_):
            asleep.set()
            await asyncio.Future()

        async def read_key():
            await asleep.wait()
            raise ConnectionResetError

        await play(batches(ABC), Viewer().write, read_key, sleep=for_ever)

    with pytest.raises(ConnectionResetError):
        asyncio.run(main())
