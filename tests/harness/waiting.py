"""Tests wait on conditions, never for a fixed time."""

import time

DEADLINE = 60


def until(condition, what="the condition", deadline=DEADLINE):
    """The first true value of `condition()`. `what` may be a function, to describe the state at the end."""
    end = time.monotonic() + deadline
    while not (value := condition()):
        if time.monotonic() > end:
            raise AssertionError(f"waited {deadline} s for {what() if callable(what) else what}")
        time.sleep(0.03)
    return value
