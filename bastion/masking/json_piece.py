from collections import Counter
from dataclasses import dataclass, field


@dataclass
class JsonPiece:
    """One piece of a `JsonStream`'s output, with what was found in it."""

    shown: bytes = b""
    stored: bytes = b""
    # Each value that was found: its record, its kind and its text.
    found: list[tuple[int, str, bytes]] = field(default_factory=list)
    # Each value of a field that identifies a person: its record, the field and its text.
    subjects: list[tuple[int, str, bytes]] = field(default_factory=list)
    # Each string that masking altered: its key, its text, and what is shown.
    altered: list[tuple[bytes, bytes, bytes]] = field(default_factory=list)
    # The key and kind of each value that is shown as null.
    nulled: set[tuple[bytes, str]] = field(default_factory=set)
    # The key of each value that has a stand-in, or one inside it.
    faked: set[bytes] = field(default_factory=set)
    # The kinds in `found` that only repeat a value which is there under another kind.
    double_counted: list[str] = field(default_factory=list)

    @property
    def counts(self) -> Counter[str]:
        return Counter(kind for _, kind, _ in self.found) - Counter(self.double_counted)
