"""The queue for places to log in, on a clock that the tests move."""

import asyncio

import pytest

from protocols.contract import Code, Refused
from protocols.ssh.sign_in_limits import SignInLimits
from protocols.transport import throttle
from protocols.transport.throttle import LoginLimits, Throttle, origin

A, B = "192.0.2.1", "192.0.2.2"


class Listener:
    def __init__(self, pending=4, per_address=4, failures=2):
        self.now, self.started, self.reported = 0.0, [], []
        limits = LoginLimits(30, pending, per_address, failures)
        self.throttle = Throttle(lambda: limits, lambda: self.now, lambda _, refusal: self.reported.append(refusal))

    def _start(self, login):
        login.awaits_client = True
        self.started.append(login)

    async def arrive(self, address, count=1):
        for _ in range(count):
            self.throttle.arrive((address, 1), self._start)
        await self.after(0)

    async def after(self, seconds):
        self.now += seconds
        await asyncio.sleep(0.01)
        await self.throttle.turns.wait()

    @property
    def evicted(self):
        return [login for login in self.started if login.refusal]


@pytest.fixture(autouse=True)
def quick_sweeps(monkeypatch):
    monkeypatch.setattr(throttle, "_SWEEP_SECONDS", 0.001)


def in_loop(test):
    return lambda: asyncio.run(test())


@in_loop
async def test_a_burst_starts_one_login_in_each_turn_of_the_loop():
    port = Listener(500, 500)
    for _ in range(200):
        port.throttle.arrive((A, 1), port.started.append)
    for turn in range(200):
        assert len(port.started) <= turn
        await asyncio.sleep(0)
    await port.after(0)
    assert len(port.started) == 200


@in_loop
async def test_addresses_take_turns_for_the_places():
    port = Listener()
    await port.arrive(A, 50)
    await port.arrive(B)
    assert (len(port.started), port.throttle.waiting) == (4, 47)
    for login in port.started[:2]:
        login.succeed()
    await port.after(0)
    assert [login.source for login in port.started[4:]] == [A, B]


@in_loop
async def test_only_the_idle_are_evicted_and_only_for_someone_who_waits():
    port = Listener(3, 3)
    await port.arrive(A, 3)
    checked, slow, mute = port.started
    checked.awaits_client = False
    await port.after(2.5)
    assert not port.evicted
    slow.heard()
    await port.arrive(A)
    assert port.evicted == [mute] and len(port.started) == 4
    await port.after(20)
    await port.arrive(A, 9)
    assert slow.refusal.code == Code.THROTTLED and not checked.refusal


@in_loop
async def test_the_newest_does_not_outwait_a_flood_from_its_own_address_and_the_oldest_still_move():
    port = Listener()
    await port.arrive(A, 100)
    port.throttle.arrive((A, 2), port.started.append)
    await port.after(2.5)
    assert [login.peer for login in port.started[4:]] == [(A, 2), (A, 1), (A, 1), (A, 1)]


@in_loop
async def test_the_wait_for_a_turn_is_not_held_against_a_client():
    port = Listener(1, 1)
    for _ in range(2):
        port.throttle.arrive((A, 1), port._start)
    port.now += 5
    await port.after(0)
    assert len(port.started) == 1 and not port.evicted


@in_loop
async def test_a_flood_cannot_evict_an_address_that_has_fewer_places():
    port = Listener()
    await port.arrive(B)
    await port.arrive(A, 50)
    await port.after(20)
    assert {login.source for login in port.evicted} == {A}


@in_loop
async def test_the_queue_is_bounded_and_the_longest_gives_way():
    port = Listener(1, 1)
    await port.arrive(B, 2)
    await port.arrive(A, throttle.MOST_WAITING + 99)
    assert port.throttle.waiting == throttle.MOST_WAITING
    assert [login.source for login in port.evicted] == [A] * (100 - throttle.SPARE_PLACES)


@in_loop
async def test_failures_beyond_the_rate_keep_their_place_and_faults_count_against_nobody():
    port = Listener()
    await port.arrive(A, 2)
    login, other = port.started
    assert {login.turn_away(Refused(Code.AUDIT, "full")).code for _ in range(9)} == {Code.AUDIT}
    told = [login.turn_away(Refused(Code.EXPIRED, "too old")) for _ in range(3)]
    assert [each.code for each in told] == [Code.EXPIRED, Code.EXPIRED, Code.THROTTLED] and "too old" in str(told[2])
    assert len(port.reported) == 12
    login.leave()
    assert port.throttle.held == 2
    await port.after(60)
    assert not other.fail()


def test_an_ipv6_network_is_one_source():
    assert origin("2001:db8::1") == origin("2001:db8::ffff:2") != origin("2001:db8:0:1::1")
    assert origin("::ffff:192.0.2.1") == origin("192.0.2.1") != origin("::ffff:192.0.2.2")


def test_an_address_that_guesses_codes_or_hoards_links_costs_only_itself():
    limits, evicted = SignInLimits(lambda: LoginLimits(30, 6, 9, 2), lambda: 0), []
    for number in range(3):
        limits.enter(A, lambda refusal, number=number: evicted.append(number))
    with pytest.raises(Refused, match="too many people"):
        limits.enter(A, print)
    limits.enter(B, print)
    assert evicted == [0]
    limits.leave(B, print)
    for _ in range(2):
        limits.wrong_codes.add(B)
    with pytest.raises(Refused, match="2 codes from your address were wrong"):
        limits.enter(B, print)
