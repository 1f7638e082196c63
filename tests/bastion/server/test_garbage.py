import gc
import weakref
from types import SimpleNamespace

import pytest

from bastion.server.garbage import GarbageCollector


class Knot:
    def __init__(self):
        self.itself = self


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0, spent=0, monotonic=lambda: clock.now, process_time=lambda: clock.spent)
    monkeypatch.setattr("bastion.server.garbage.time", clock)
    return clock


@pytest.fixture
def collector(clock):
    thresholds = gc.get_threshold()
    yield GarbageCollector()
    gc.unfreeze()
    gc.set_threshold(*thresholds)


def test_old_garbage_waits_until_there_is_much_of_it(collector):
    knot = Knot()
    gc.collect(1)
    watched = weakref.ref(knot)
    del knot
    for _ in range(300):
        passing = [[] for _ in range(2000)]
        gc.collect(1)
        del passing
    collector.poll()
    assert watched() is not None

    many = [Knot() for _ in range(50_000)]
    gc.collect(1)
    del many
    collector.poll()
    assert watched() is None


def test_what_a_crowd_leaves_behind_is_collected_when_it_has_gone(collector):
    crowd, knot = [[] for _ in range(100_000)], Knot()
    watched = weakref.ref(knot)
    collector.poll()
    del crowd, knot
    collector.poll()
    assert watched() is None


def test_a_little_garbage_is_collected_when_a_spell_of_work_is_over(collector, clock):
    knot = Knot()
    gc.collect(1)
    watched = weakref.ref(knot)
    del knot
    for work in (0, 0, 1, 1, 0):
        assert watched() is not None
        clock.now, clock.spent = clock.now + 2, clock.spent + work
        collector.poll()
    assert watched() is None


def test_a_collection_waits_for_bulk_work_but_not_for_ever(collector):
    patient = GarbageCollector(lambda: True)
    many = [Knot() for _ in range(50_000)]
    gc.collect(1)
    watched = weakref.ref(many[0])
    del many
    patient.poll()
    assert watched() is not None
    for _ in range(30):
        patient.poll()
    assert watched() is None


def test_a_collection_waits_a_little_for_a_large_document_in_a_busy_process(collector, clock):
    document, knot = [[] for _ in range(120_000)], Knot()
    gc.collect(1)
    watched = weakref.ref(knot)
    del knot
    for _ in range(5):
        assert watched() is not None
        clock.now, clock.spent = clock.now + 2, clock.spent + 1
        collector.poll()
    assert document
    assert watched() is None


def test_a_burst_of_logins_needs_no_collection_but_its_end_does(collector):
    sessions = []
    counting = GarbageCollector(sessions=lambda: len(sessions))
    knot = Knot()
    gc.collect(1)
    watched = weakref.ref(knot)
    del knot
    sessions += [[Knot() for _ in range(500)] for _ in range(100)]
    gc.collect(1)
    counting.poll()
    assert watched() is not None
    sessions.clear()
    counting.poll()
    assert watched() is None
