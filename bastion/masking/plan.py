from dataclasses import dataclass, replace
from typing import Literal

Style = Literal["redact", "partial", "token", "fake"]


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

    @property
    def faked(self) -> frozenset[str]:
        return frozenset(kind for kind, style in self.styles if style == "fake") - self.reveal

    def without_fakes(self) -> "MaskPlan":
        return replace(self, styles=frozenset((k, "redact" if style == "fake" else style) for k, style in self.styles))
