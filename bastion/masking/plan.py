from dataclasses import dataclass
from typing import Literal

Style = Literal["redact", "partial", "token"]


@dataclass(frozen=True)
class MaskPlan:
    """The masks that apply to one user on one target. Each pair starts with its kind."""

    detect: frozenset[str]
    # These kinds are shown to the user, and still masked in stored copies.
    reveal: frozenset[str] = frozenset()
    # Keys, as globs, whose values are masked wherever they show.
    keys: frozenset[tuple[str, str]] = frozenset()
    patterns: frozenset[tuple[str, str]] = frozenset()
    words: frozenset[tuple[str, frozenset[str]]] = frozenset()
    # The regions whose national phone formats are known, besides Brazil's and the US's.
    regions: frozenset[str] = frozenset()
    # Values to leave alone.
    allow: frozenset[tuple[str, str]] = frozenset()
    # A kind that is not listed is redacted.
    styles: frozenset[tuple[str, Style]] = frozenset()

    @property
    def kinds(self) -> frozenset[str]:
        return self.detect.union(kind for kind, _ in (*self.keys, *self.patterns, *self.words))
