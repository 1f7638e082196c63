"""Neither a stream's output nor its input is worked on for long between two turns of the loop."""

import asyncio
import threading

import pytest

from bastion.gate.script import ScriptRecorder
from bastion.gate.std_stream import MaskedStdStream
from bastion.masking.finders import Finders
from bastion.masking.fingerprints import SentText
from protocols.contract import Action, Pair
from recordings.cast import CastWriter
from tests.bastion.gate.support import CPF, SHELL, ending
from tests.harness.inside import Screen
from tests.harness.waiting import DEADLINE

SCRIPT = Action((Pair("exec"),), "bash", recorded=True, command="bash", script="shell")


def calls_by_turn(inside, monkeypatch, owner, name, job, size=lambda *_: 1):
    """The job's result, and the sizes of a method's calls, added up for each turn of the loop."""
    turns, original = [0], getattr(owner, name)

    def counted(self, *arguments):
        turns[-1] += size(*arguments)
        return original(self, *arguments)

    async def watched():
        task = asyncio.ensure_future(job)
        while not task.done():
            turns.append(0)
            await asyncio.sleep(0)
        return task.result()

    monkeypatch.setattr(owner, name, counted)
    return inside.run(watched()), turns


def test_costly_output_is_masked_a_slice_in_each_turn(inside, login, monkeypatch):
    stream = inside.run(inside.admit(login, "web-1").begin(SHELL, Screen())).stream
    job = stream.feed((CPF + b"\r\n") * 8000)
    shown, turns = calls_by_turn(inside, monkeypatch, MaskedStdStream, "feed", job, len)
    assert shown == (b"*" * len(CPF) + b"\r\n") * 8000
    assert max(turns) <= 1500 * len(CPF)


def test_a_table_from_a_command_is_masked_whole_though_its_slices_take_several_turns(inside, login, monkeypatch):
    stream = inside.run(inside.admit(login, "web-1").begin(SCRIPT, Screen())).stream
    row = b"1,%b,Ana Lima,+5511961234499\n"
    job = stream.feed(row % CPF * 6000)
    shown, turns = calls_by_turn(inside, monkeypatch, Finders, "work_ahead", job)
    assert shown == row % (b"*" * len(CPF)) * 6000
    assert max(turns) == 1


def test_a_long_wrapped_row_is_searched_off_the_loop(inside, login, monkeypatch):
    stream = inside.run(inside.admit(login, "web-1").begin(SHELL, Screen())).stream
    rows = b" id | note\r\n----+-----\r\n" + b"    |.some words and more .\r\n" * 200
    rest = b"    |.%b.\r\n    |.%b\r\n$ " % (CPF[:5], CPF[5:])
    threads, advance = [], Finders.advance

    def searching(self, text, final):
        if final and len(text) > 2000:
            threads.append(threading.current_thread())
        return advance(self, text, final)

    async def show():
        shown = await stream.feed(rows + rest) + (await stream.release(last=True))[0]
        return shown, threading.current_thread()

    monkeypatch.setattr(Finders, "advance", searching)
    shown, loop_thread = inside.run(show())
    assert shown == rows + b"    |.%b.\r\n    |.%b\r\n$ " % (b"*" * 5, b"*" * len(CPF[5:]))
    assert threads
    assert loop_thread not in threads


def test_a_patch_that_keeps_ending_begins_few_streams_in_a_turn(inside, login, monkeypatch):
    stream = inside.run(inside.admit(login, "web-1").begin(SCRIPT, Screen())).stream
    _, turns = calls_by_turn(
        inside, monkeypatch, MaskedStdStream, "_end_stream", stream.feed(b"diff --git a\nx\n" * 99)
    )
    assert max(turns) <= 20 < sum(turns)


def test_an_upload_full_of_stars_is_checked_a_little_in_each_turn(inside, login, monkeypatch):
    upload = inside.run(inside.admit(login, "web-1").begin(SCRIPT, Screen())).upload("a file")
    _, turns = calls_by_turn(inside, monkeypatch, SentText, "__init__", upload.check(b"*** \n" * 6000), len)
    assert max(turns) <= 4096 < sum(turns)


@pytest.mark.parametrize("cancelled", [False, True])
def test_a_long_script_is_read_off_the_loop_and_recorded_however_its_action_ends(inside, login, monkeypatch, cancelled):
    session = inside.admit(login, "web-1")
    permit = inside.run(session.begin(SCRIPT, Screen()))
    threads, recorded, read, may_read = [], [], ScriptRecorder.read, threading.Event()

    def reading(*arguments):
        threads.append(threading.current_thread())
        assert may_read.wait(DEADLINE)
        return read(*arguments)

    async def pipe():
        task = asyncio.ensure_future(permit.stream.piped(b"cat <<END\n" + (CPF + b"\n") * 100))
        await asyncio.sleep(0)
        if cancelled:
            task.cancel()
        may_read.set()
        await asyncio.wait([task])
        return threading.current_thread()

    monkeypatch.setattr(ScriptRecorder, "read", reading)
    monkeypatch.setattr(CastWriter, "script", lambda self, seconds, text: recorded.append(text))
    loop_thread = inside.run(pipe())
    assert ending(inside, session, permit)["script"] == "recorded"
    assert "".join(recorded) == "cat <<END\n" + ("*" * len(CPF) + "\n") * 100
    assert len(threads) == 2
    assert loop_thread not in threads
