"""A heavy neighbour delays others by no more than one small step, whatever its protocol.

Steps are counted in work, so that the machine's speed and load do not matter. `make bench ARGS=neighbours` times them.
"""

from contextlib import closing

import pytest

from tests.conformance import heavy
from tests.conformance.subjects import as_parameters
from tests.harness.meter import Meter

SCALE = 0.1
# Each is about 20 ms of a processor's time.
MOST = {"calls": 100_000, "scanned": 2 << 20, "parsed": 64 << 10}


@pytest.fixture(params=as_parameters())
def subject(request, starts_server):
    with closing(request.param(request.getfixturevalue)) as made:
        yield made


@pytest.mark.sample(8)
def test_a_heavy_neighbour_does_little_between_turns_of_the_loop(start_bastion, sshd, subject):
    bastion = start_bastion({"targets": subject.targets}, heavy.policy(subject), serve=False)
    meter = Meter(bastion, calls=True)
    sshd.trust(bastion.local("ca", "show", "targets"))
    bastion.start()
    ana, excess = bastion.user("ana"), {}
    inputs = list(subject.heavy_inputs(ana, SCALE))
    assert inputs
    for each in inputs:
        meter.reset()
        done = each.run(ana)
        assert each.went_well(done), (each.name, done.stdout[:300], done.stderr[:1000])
        step = meter.longest._asdict()
        assert step["calls"]
        excess |= {(each.name, what): step[what] for what, most in MOST.items() if step[what] > most}
    assert excess == {}
