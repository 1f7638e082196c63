"""What masking made of one piece of a JSON stream."""

from collections import Counter
from dataclasses import dataclass, field


@dataclass
class JsonPiece:
    shown: bytes = b""
    stored: bytes = b""
    # Each value that was found: its record, its kind and itself.
    found: list[tuple[int, str, bytes]] = field(default_factory=list)
    # Each value of a field that identifies a person: its record, the field and itself.
    subjects: list[tuple[int, str, bytes]] = field(default_factory=list)
    # Each string that is shown otherwise than it is: its key, itself, and what is shown.
    altered: list[tuple[bytes, bytes, bytes]] = field(default_factory=list)
    # The key and kind of each value that is shown as null.
    nulled: set[tuple[bytes, str]] = field(default_factory=set)
    # The kinds in `found` that are only a second name for a value there.
    twice: list[str] = field(default_factory=list)

    @property
    def counts(self) -> Counter[str]:
        return Counter(kind for _, kind, _ in self.found) - Counter(self.twice)
