"""What the gate takes from the text of a long action, which it works out in a thread."""

from dataclasses import dataclass
from functools import partial

from bastion.audit.event import EncodedText
from bastion.audit.logger import Redacted
from bastion.audit.subjects import SubjectHasher, SubjectHashes
from bastion.gate import attribution
from bastion.gate.lifetime import SessionLifetime
from bastion.gate.session_log import SessionLog, Wording
from bastion.gate.session_policy import SessionPolicy
from bastion.policy.access import Access
from bastion.policy.snapshot import ConfigSnapshot
from protocols.contract import Action
from protocols.transport.pacing import LARGE, offload_if_slow

# No text of this length takes more than a few milliseconds.
_SHORT = 400
_AN_ARGUMENT = 20
# The journal takes about two milliseconds for an event of this length.
_HUGE = 1 << 20


def size_of(action: Action) -> int:
    size = max(len(action.text), len(action.command or ""))
    size += _AN_ARGUMENT * (len(action.arguments) + len(action.sought))
    if size <= LARGE and (action.arguments or action.sought):
        size += sum(map(len, action.arguments)) + sum(len(value) for _, value in action.sought)
    return size


def is_long(action: Action) -> bool:
    return size_of(action) > _SHORT


@dataclass(frozen=True)
class Examination:
    """An action's wording, its subjects and the rules that its text does not match, under one policy."""

    access: Access
    snapshot: ConfigSnapshot
    wording: Wording
    # The text of the wording, for events.
    text: Redacted | EncodedText
    subjects: list[SubjectHashes]
    unmatched: tuple[str, ...]
    # It takes the place of `Action.sought` once the subjects are logged, since each piece of the result reads that.
    sought: tuple[tuple[str, str], ...]

    @property
    def is_huge(self) -> bool:
        """Whether its event is worth a draft."""
        return len(self.wording.text) > _HUGE

    def holds(self, policy: SessionPolicy) -> bool:
        return self.access is policy.access and self.snapshot is policy.config.snapshot


class Examiner:
    """The examiner of one session's long actions."""

    def __init__(
        self, policy: SessionPolicy, log: SessionLog, lifetime: SessionLifetime, hasher: SubjectHasher
    ) -> None:
        self._policy = policy
        self._log = log
        self._lifetime = lifetime
        self._hasher = hasher

    async def examine(self, action: Action, known: Examination | None = None) -> Examination:
        """The result holds until the caller next waits. `known` is an earlier one for the same action."""
        while True:
            # A session whose turn has not yet come after a reload gets its new rules here.
            self._lifetime.check_open()
            if known and known.holds(self._policy):
                return known
            known = await offload_if_slow(partial(self._examine, action), size_of(action))

    def _examine(self, action: Action) -> Examination:
        access, snapshot = self._policy.access, self._policy.config.snapshot
        wording = self._log.wording(action)
        subjects = attribution.asked(action, wording, snapshot, self._hasher)
        text = EncodedText(wording.text) if len(wording.text) > LARGE else wording.text
        return Examination(
            access, snapshot, wording, text, subjects, access.unmatched(action), attribution.sample_of_sought(action)
        )
