import asyncio
import random
import re
import threading

import pytest

from protocols.transport import pacing, scanning


def test_one_users_long_work_does_not_wait_for_anothers():
    threads, free = pacing.UserThreads(), threading.Event()

    async def work_for(user, work):
        threads.assign(user)
        return await pacing.in_thread(work)

    async def main():
        stuck = [asyncio.create_task(work_for("ana", free.wait)) for _ in range(100)]
        try:
            async with asyncio.timeout(20):
                assert await asyncio.create_task(work_for("rita", lambda: "done")) == "done"
                assert await asyncio.to_thread(lambda: "done") == "done"
            assert threads.were_busy(0)
        finally:
            free.set()
        await asyncio.gather(*stuck)
        assert not threads.were_busy(0)

    asyncio.run(main())


@pytest.mark.parametrize(("seconds", "moves"), [(0, False), (1, True)])
def test_work_that_turns_out_slow_starts_again_in_a_thread(monkeypatch, seconds, moves):
    now = [0]
    monkeypatch.setattr(pacing, "perf_counter", lambda: now[0])

    def work():
        now[0] += seconds
        try:
            pacing.checkpoint()
        except Exception:
            return None
        return threading.current_thread() is not threading.main_thread()

    assert asyncio.run(pacing.offload_if_slow(work)) is moves
    pacing.checkpoint(1 << 30)


def test_a_search_by_windows_finds_what_a_whole_one_does(monkeypatch):
    monkeypatch.setattr(scanning, "WINDOW", 16)
    chance = random.Random(18)
    for pattern in map(re.compile, [r"\ba\w*", r"/\*|\*/", r"(?<!a)b+(?![b/])", r"a.?b$", r"\*[^/]*"]):
        for _ in range(300):
            text = "".join(chance.choice("ab /*") * chance.choice([1, 1, 1, 2, 5]) for _ in range(40))
            assert [each.span() for each in scanning.finditer(pattern, text)] == [
                each.span() for each in pattern.finditer(text)
            ], (pattern, text)
