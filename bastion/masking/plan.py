"""What policy asks of masking."""

from dataclasses import dataclass
from typing import Literal

Style = Literal["redact", "partial", "token"]


@dataclass(frozen=True)
class Plan:
    """What applies to one user on one target. Revealed kinds are still masked in stored copies."""

    detect: frozenset[str]
    reveal: frozenset[str] = frozenset()
