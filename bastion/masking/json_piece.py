from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

# The records and the texts of each kind or field, in the document's order. There is no object for each value, since
# the collector of garbage would spend more on those than the masks take.
Groups = dict[str, tuple[list[int], list[bytes]]]


def add_group(groups: Groups, name: str, records: list[int], texts: list[bytes]) -> None:
    if texts:
        group = groups.setdefault(name, ([], []))
        group[0].extend(records)
        group[1].extend(texts)


@dataclass(slots=True)
class JsonPiece:
    """One piece of a `JsonStream`'s output, with what was found in it."""

    shown: bytes = b""
    stored: bytes = b""
    # The values that were found, and those of the fields that identify a person.
    found: Groups = field(default_factory=dict)
    subjects: Groups = field(default_factory=dict)
    # Each string that masking altered: its key, its text, and what is shown.
    altered: list[tuple[bytes, bytes, bytes]] = field(default_factory=list)
    # The key and kind of each value that is shown as null.
    nulled: set[tuple[bytes, str]] = field(default_factory=set)
    # The key of each value that has a stand-in, or one inside it.
    faked: set[bytes] = field(default_factory=set)
    # The kinds in `found` that only repeat a value which is there under another kind.
    double_counted: list[str] = field(default_factory=list)
    # About how many half microseconds it took to make.
    work: int = field(default=0, compare=False)
    # False if more pieces come of the same data.
    is_last: bool = field(default=True, compare=False)

    @classmethod
    def joined(cls, pieces: Iterable["JsonPiece"]) -> "JsonPiece":
        whole, *rest = pieces
        for piece in rest:
            for groups, more in ((whole.found, piece.found), (whole.subjects, piece.subjects)):
                for name, group in more.items():
                    add_group(groups, name, *group)
            whole.altered += piece.altered
            whole.nulled |= piece.nulled
            whole.faked |= piece.faked
            whole.double_counted += piece.double_counted
        if rest:
            whole.is_last = True
            whole.shown = b"".join(piece.shown for piece in (whole, *rest))
            whole.stored = b"".join(piece.stored for piece in (whole, *rest))
        return whole

    @property
    def counts(self) -> Counter[str]:
        counts = Counter({kind: len(texts) for kind, (_, texts) in self.found.items()})
        return counts - Counter(self.double_counted) if self.double_counted else counts
