"""Values that a phrase of prose announces, such as `born on`."""

import re
from collections.abc import Callable, Sequence

from bastion.masking.detectors.contract import Span, ValueSource, bounded
from bastion.masking.detectors.letters import WORD_START, any_of, line_start, triggers_of

# A reader looks at no more than this many bytes after the cue, and at none after a line's end or the end of a prompt.
REACH = 160
_LONGEST_CUE = 64
_AFTER_CUE = b"[ :]"
_ENDS_PROMPT = re.compile(rb"[:?>$]")
# It is given the text and where the value may start.
Read = Callable[[bytes, int], Span | None]


def after_cue(kind: str, cues: str, read: Read) -> ValueSource:
    """`cues` are terms as `any_of` takes them. A space or a colon must follow one."""
    whole = re.compile(WORD_START + any_of(cues) + _AFTER_CUE)
    ending = re.compile(whole.pattern + rb"\Z")

    def is_cue(text: bytes, end: int) -> bool:
        return ending.search(text, max(0, end - _LONGEST_CUE), end) is not None

    def confirm(text: bytes, hits: Sequence[Span]) -> list[Span]:
        return [span for _, end in hits if is_cue(text, end) and (span := read(text, end))]

    def pending(text: bytes) -> int:
        position = line_start(text, REACH + _LONGEST_CUE)
        while found := whole.search(text, position):
            if len(text) - found.end() <= REACH and not _ENDS_PROMPT.search(text, found.end()):
                # A space after the colon is no part of a value, and may end a prompt.
                return found.end() + text.startswith(b" ", found.end())
            position = found.start() + 1
        return len(text)

    return bounded(kind, triggers_of(cues, _AFTER_CUE), confirm, pending, needs_starts=False, without_hits=len)
