"""Values that a phrase of prose announces, such as `born on`."""

import re
from collections.abc import Callable, Sequence

from bastion.masking.detectors.contract import Span, ValueSource, bounded
from bastion.masking.detectors.letters import WORD_START, line_start

# A reader looks at no more than this many bytes after the cue, and at none after a line's end.
REACH = 160
_LONGEST_CUE = 64
# It is given the text and where the value may start.
Read = Callable[[bytes, int], Span | None]


def after_cue(kind: str, cue: bytes, read: Read, *, so_far: bytes = rb"[^:?>$]*") -> ValueSource:
    """`cue` is a pattern for Hyperscan and `re` alike. `so_far` matches what follows it while `read` cannot tell yet.

    A cue ends at a space, a hyphen or a bracket, and may have a colon before that.
    """
    trigger = rb"%b:?[ (-]" % cue
    whole = re.compile(rb"%b%b" % (WORD_START, trigger))
    ending, undecided = re.compile(whole.pattern + rb"\Z"), re.compile(so_far)

    def is_cue(text: bytes, end: int) -> bool:
        return ending.search(text, max(0, end - _LONGEST_CUE), end) is not None

    def confirm(text: bytes, hits: Sequence[Span]) -> list[Span]:
        return [span for _, end in hits if is_cue(text, end) and (span := read(text, end))]

    def pending(text: bytes) -> int:
        position = line_start(text, REACH + _LONGEST_CUE)
        while found := whole.search(text, position):
            if len(text) - found.end() <= REACH and undecided.fullmatch(text, found.end()):
                return found.end()
            position = found.start() + 1
        return len(text)

    return bounded(kind, (trigger,), confirm, pending, needs_starts=False)
