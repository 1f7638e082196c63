"""Taking turns, so that whatever else the machine is doing falls on every route alike."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

R = TypeVar("R")


class WrongResult(Exception):
    """The work was not done correctly, so its time means nothing."""


@dataclass(frozen=True)
class Run:
    folder: Path
    scale: float

    def scaled(self, amount: int) -> int:
        return max(1, round(amount * self.scale))


def take_turns(routes: Mapping[str, R], rounds: int, sample: Callable[[R], float]) -> dict[str, list[float]]:
    """One sample of each route a round, after a round that warms up. Each round starts one route later."""
    names = list(routes)
    samples: dict[str, list[float]] = {name: [] for name in names}
    for number in range(rounds + 1):
        shift = number % len(names)
        for name in names[shift:] + names[:shift]:
            samples[name].append(sample(routes[name]))
    return {name: values[1:] for name, values in samples.items()}
