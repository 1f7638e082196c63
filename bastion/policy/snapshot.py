"""Both files as one value, and the holder of the one that is in force."""

import copy
import hashlib
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache

from bastion.config.settings import Settings
from bastion.masking import Engine, Masker
from bastion.policy import masks
from bastion.policy.access import Access, access_for
from bastion.policy.model import Policy
from protocols.registry.target import Target

_REMEMBERED_LENGTH = 512
# What opens the bastion is never stored, whatever the masks are.
_CREDENTIAL = re.compile(r"bst_[0-9a-f]{48}|(?<![\w-])eyJ[\w-]{8,}+\.eyJ[\w-]++\.[\w-]++")
_ESCAPE = re.compile(r"(\\x[0-9a-f]{2}|\\u[0-9a-f]{4}|\\U[0-9a-f]{8})")


@dataclass(frozen=True)
class ConfigSnapshot:
    settings: Settings
    policy: Policy
    policy_text: bytes
    settings_text: bytes = field(default=b"", repr=False)
    # If enrolled hosts have been added to the targets, the files without them.
    written: "ConfigSnapshot | None" = field(default=None, repr=False, compare=False)

    @property
    def texts(self) -> tuple[str, str]:
        """For a child process, which must go by the files in force, whatever is on disk by then."""
        return self.settings_text.decode(), self.policy_text.decode()

    @cached_property
    def version(self) -> str:
        return hashlib.sha256(self.policy_text).hexdigest()

    @cached_property
    def engine(self) -> Engine:
        """Slow the first time, so a server asks for it before these files come into force."""
        return Engine(masks.widest_plan(self.policy))

    @cached_property
    def redactor(self) -> Masker:
        """Masks whatever any mask recognises."""
        return self.engine.masker(masks.widest_plan(self.policy))

    def access(self, user: str, groups: Collection[str], name: str, active_grants: Collection[str] = ()) -> Access:
        target = self.settings.targets[name]
        return access_for(self.policy, user, groups, name, target.protocol, target.labels, active_grants)

    def redact(self, text: str) -> str:
        """Users' text on its way to the log. Most of it repeats: names of tables and columns, and statements."""
        return self._remembered(text) if len(text) <= _REMEMBERED_LENGTH else self._redacted(text)

    @cached_property
    def _remembered(self) -> Callable[[str], str]:
        return lru_cache(1024)(self._redacted)

    def _redacted(self, text: str) -> str:
        return redacted(self.redactor, text)


def redacted(redactor: Masker, text: str) -> str:
    """An escape that ends in a digit must not hide the number after it."""
    text = _CREDENTIAL.sub(lambda found: "*" * len(found[0]), text)
    pieces = _ESCAPE.split(text.encode(errors="replace").decode())
    if len(pieces) == 1:
        return redactor.redact(pieces[0])
    # Masking keeps the length, so the two readings can be laid over each other.
    pieces[1::2], whole = [" " * len(escape) for escape in pieces[1::2]], "".join(pieces)
    readings = zip(redactor.redact(whole), redactor.redact("".join(pieces)), strict=True)
    return "".join("*" if apart == "*" else joined for joined, apart in readings)


class ActiveConfig:
    """Read `files` afresh for each decision, and keep it for the length of that one.

    Its targets include the hosts that have enrolled. `written` is the files without them.
    """

    def __init__(self, files: ConfigSnapshot) -> None:
        # The enrolled hosts that these settings allow.
        self.enrolled: Callable[[Settings], Mapping[str, Target]] = lambda _: {}
        self.written = self._joined = files

    @property
    def snapshot(self) -> ConfigSnapshot:
        return self._joined

    @snapshot.setter
    def snapshot(self, files: ConfigSnapshot) -> None:
        self.written = files.written or files
        self.join()

    @property
    def settings(self) -> Settings:
        return self._joined.settings

    def join(self) -> None:
        """After the enrolled hosts have changed."""
        files = self.written
        if hosts := self.enrolled(files.settings):
            # Unlike `replace`, a copy keeps the compiled masks.
            files, targets = copy.copy(files), {**hosts, **files.settings.targets}
            vars(files).update(settings=replace(files.settings, targets=targets), written=self.written)
        self._joined = files
