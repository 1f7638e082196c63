"""A worker's life, as its server sees it."""

import asyncio
import sys

import uvloop

from bastion.server.children import Worker
from tests.harness.waiting import DEADLINE


class StoppedAtBirth(Worker):
    """Its process ends when it is told to stop, as a relay does. SIGTERM comes while that process is being made."""

    async def _start(self, *command):
        process = await super()._start(sys.executable, "-Sc", "import sys; any('stop' in line for line in sys.stdin)")
        self.stop()
        return process


def test_a_worker_that_is_being_started_does_not_miss_the_stop():
    async def run():
        running = asyncio.create_task(StoppedAtBirth(1, "bastion.toml", list).run())
        assert (await asyncio.wait([running], timeout=DEADLINE / 6))[0], "the worker goes on"
        await running

    uvloop.run(run())
