"""From a policy's masks to the masking engine's terms."""

from collections.abc import Collection, Iterable

from bastion.masking import Engine, Plan
from bastion.policy.model import Mask, Policy


def engine_for(policy: Policy) -> Engine:
    return Engine()


def plan_for(masks: Iterable[Mask], reveal: Collection[str] = ()) -> Plan:
    """Masks add up."""
    return Plan(detect=frozenset(kind for mask in masks for kind in mask.detect), reveal=frozenset(reveal))


def widest_plan(policy: Policy) -> Plan:
    return plan_for(policy.masks)
