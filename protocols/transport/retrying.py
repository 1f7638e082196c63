"""A client that may stop waiting for an approver, and come back with the same action."""

from typing import Protocol, runtime_checkable

from protocols.contract import Waiter


@runtime_checkable
class RetryingWaiter(Waiter, Protocol):
    """Its request stays in approvers' lists after it has left."""

    # Names the action for `Session.call_off`. It is stored, so it must say nothing by itself.
    handle: str
