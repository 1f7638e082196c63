"""The cache of plans: what fits a shape, and when a plan leaves."""

import pytest

from protocols.contract import FieldMasks
from protocols.sql.plans import Plan, Plans, Shape

POLICY = FieldMasks()


def pieces(constant, table=0):
    return [b"select from t%d where a = " % table, constant, b""]


def kept(plans, constant, table=0, *, free=True):
    plan = Plan(Shape(pieces(constant, table), frozenset([1] * free)), None, None)
    plans.keep(POLICY, plan)
    return plan


def test_a_constant_varies_only_within_its_kind():
    kinds = [(b"1", b"2147483647", b"000000000001"), (b"2147483648", b"1.5"), (b"'1'", b"''"), (b"/**/", b"/* 1 */")]
    plans = Plans()
    made = [kept(plans, constants[0]) for constants in kinds]
    for plan, constants in zip(made, kinds, strict=True):
        assert [plans.find(POLICY, pieces(each)) for each in constants] == [plan] * len(constants)


def test_a_constant_that_decided_something_does_not_vary():
    plans = Plans()
    first = kept(plans, b"1", free=False)
    assert (plans.find(POLICY, pieces(b"1")), plans.find(POLICY, pieces(b"2"))) == (first, None)


def test_a_new_policy_drops_every_plan_even_if_its_masks_are_equal():
    plans = Plans()
    plan = kept(plans, b"1")
    assert not plans.is_current(plan, FieldMasks())
    assert plans.find(FieldMasks(), pieces(b"1")) is None
    assert not plans.is_current(plan, POLICY)


@pytest.mark.parametrize("alike", [False, True])
def test_the_cache_is_bounded_and_keeps_what_is_in_use(alike):
    plans = Plans()
    used, made = kept(plans, b"1", table=-1), []
    for number in range(1000):
        made.append(kept(plans, b"%d" % number, 0 if alike else number, free=False))
        assert plans.find(POLICY, pieces(b"1", -1)) is used
    assert 0 < sum(plans.is_current(plan, POLICY) for plan in made) < 256
