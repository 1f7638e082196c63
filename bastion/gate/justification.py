"""On what grounds an action was allowed, or a value revealed: the grants, and the approvals behind them."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from bastion.approvals.service import ActiveGrant
from bastion.approvals.states import Approval
from bastion.policy.model import Grant


@dataclass(frozen=True)
class Justification:
    grant: Grant
    basis: str | None
    approval: Approval | None
    # The kinds that it revealed. With none, it gave access.
    kinds: Sequence[str] = ()


def of_grants(grants: Iterable[Grant], active_grants: Mapping[str, ActiveGrant]) -> list[Justification]:
    asked = ((grant, active_grants.get(grant.id)) for grant in grants)
    return [
        Justification(grant, request.basis or grant.basis, request.approval)
        if request
        else Justification(grant, grant.basis, None)
        for grant, request in asked
    ]


def revealing(grounds: Iterable[Justification], kinds: Collection[str]) -> list[Justification]:
    """Those that reveal any of these kinds."""
    found = (replace(ground, kinds=sorted(set(kinds).intersection(ground.grant.reveal))) for ground in grounds)
    return [ground for ground in found if ground.kinds]


def facts(approvals: Iterable[Approval], grounds: Sequence[Justification] = ()) -> dict[str, object]:
    """For an event. Each approval says what it was for."""
    found = [{**approval.facts(), "for": approval.kind} for approval in approvals]
    for ground in grounds:
        purpose = {"for": "reveal", "kinds": ground.kinds} if ground.kinds else {"for": "access"}
        found += [{**ground.approval.facts(), **purpose}] if ground.approval else []
    return {
        "approvals": found,
        "approver": sorted({str(each["approver"]) for each in found if "approver" in each}),
        "purpose": sorted({ground.grant.purpose for ground in grounds if ground.grant.purpose}),
        "basis": sorted({ground.basis for ground in grounds if ground.basis}),
    }
