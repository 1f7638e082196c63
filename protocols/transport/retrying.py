"""A client that may stop waiting for an approver, and come back with the same action."""

from typing import Protocol, runtime_checkable

from protocols.contract import Waiter


@runtime_checkable
class RetryingWaiter(Waiter, Protocol):
    """A waiter whose request stays in approvers' lists after it has left."""

    # This names the action for `Session.abandon`. It is stored, so it must reveal nothing by itself.
    handle: str
