"""Jobs run outside the relay, at their client's pace, and no user's keep another's waiting."""

import asyncio
from types import SimpleNamespace

import pytest

from bastion.server import readers
from bastion.server.readers import ProcessJobs
from protocols.contract import Code, Refused
from tests.harness.waiting import until


class EndlessReader:
    snapshot = None

    def __init__(self):
        self.sent, self.closed = 0, False

    def send(self, request):
        pass

    async def receive(self):
        self.sent += 1
        return "item", self.sent

    async def close(self):
        self.closed = True


@pytest.fixture
def started(monkeypatch):
    made = []

    async def start():
        made.append(EndlessReader())
        return made[-1]

    monkeypatch.setattr(readers._Reader, "start", start)
    monkeypatch.setattr(readers, "_POLL_SECONDS", 0.001)
    return made


def test_a_job_runs_only_a_little_ahead_of_its_client_and_ends_with_it(started):
    async def run():
        jobs = ProcessJobs(SimpleNamespace(written=None))
        output = jobs.stream("ana", iter)
        assert [await anext(output), await anext(output)] == [1, 2]
        await asyncio.sleep(0.05)
        await output.aclose()
        await jobs.aclose()

    asyncio.run(run())
    assert started[0].sent < 16 and started[0].closed


def test_output_whose_reader_dies_does_not_end_as_if_whole(started):
    async def cut():
        raise asyncio.IncompleteReadError(b"", 8)

    async def run():
        output = ProcessJobs(SimpleNamespace(written=None)).stream("ana", iter)
        await anext(output)
        started[0].receive = cut
        with pytest.raises(Refused, match="the process that reads the log and recordings failed"):
            async for _ in output:
                pass

    asyncio.run(run())


def test_users_take_turns_and_a_stalled_job_gives_way(started, monkeypatch):
    async def run():
        jobs = ProcessJobs(SimpleNamespace(written=None))

        async def ask(user, count):
            outputs = [jobs.stream(user, iter) for _ in range(count)]
            firsts = [asyncio.ensure_future(anext(output)) for output in outputs]
            await asyncio.wait(firsts, timeout=0.1)
            return outputs, firsts

        asked = [await ask(*each) for each in (("ana", 6), ("bo", 6), ("cy", 1), ("di", 1), ("ed", 1))]
        assert [sum(first.done() for first in firsts) for _, firsts in asked] == [4, 2, 1, 1, 0]
        monkeypatch.setattr(readers, "STALLED_SECONDS", 0)
        assert await asked[-1][1][0] == 1
        (ended,) = (number for number, reader in enumerate(started) if reader.closed)
        assert ended < 4
        with pytest.raises(Refused) as caught:
            async for _ in asked[0][0][ended]:
                pass
        assert caught.value.code == Code.BUSY

    asyncio.run(run())


@pytest.mark.slow
def test_a_reader_is_a_process_that_is_replaced_and_does_not_outlive_the_server(start_bastion):
    bastion = start_bastion(fork=False)
    rita = bastion.user("rita")

    def reader():
        assert "ok" in rita.verb("audit", "verify")
        (found,) = (child for child in bastion.process.children() if "reader" in child.cmdline())
        return found

    first = reader()
    assert reader() == first
    first.kill()
    until(lambda: first.status() == "zombie")
    second = reader()
    assert second != first
    bastion.process.kill()
    until(lambda: not second.is_running() or second.status() == "zombie", "the reader to end")
