"""Private keys in PEM, OpenSSH and PGP armour, from their first line through to their last.

A key's lines may each have a prefix (a log's, or grep's), be indented, or be joined by `\\n` in a string. So what is
masked is each long run of base64, and the short one that ends the key. A key that is cut short has no last line:
it is over after a few lines with no long run, and the prompt after it is left alone.
"""

import re

from bastion.masking.detectors.contract import Span, bounded
from bastion.masking.detectors.open_ended import ValueReader, open_ended

_FIRST = b"-----BEGIN "
_LAST = b"-----END "
_TITLE = rb"[A-Z0-9 ]{0,24}PRIVATE KEY(?: BLOCK)?-----"
_LAST_LINE = re.compile(_LAST + rb"[A-Z0-9 ]{0,48}+-----")
_REST_OF_LINE = re.compile(rb"[A-Z0-9 ]{0,48}+-{0,4}")
_RUN = re.compile(rb"[A-Za-z0-9+/=\\]++")
_FILLER = re.compile(rb"[^A-Za-z0-9+/=\\\n][^A-Za-z0-9+/=\\\n-]*+")
_ENDS_LINE = (b"\r", b"\n", b'"', b"'", b"--")
_LONG_RUN = 16
_QUIET_LINES = 4
_BARE_LINE = re.compile(rb"[\r\n]{1,3} {0,32}([A-Za-z0-9+/=]{0,76})")
# How a private key starts in base64, without its armour. No certificate or public key starts like these.
_ENCODED_OPENINGS = (
    rb"IBADANBgkqhkiG9w0BAQEFAASC|MI[GH].AgEAMB[AM]GByqGSM49|MC4CAQAwBQYDK2V[uw]BCIE",  # PKCS #8
    rb"MII...IBAAK(?:BgQ|CA[QYg]EA)|MHcCAQEEI|MIGkAgEBBD",  # PKCS #1 and SEC 1
    rb"b3BlbnNzaC1rZXktdjEA",  # OpenSSH
    # The armour itself, encoded once more.
    rb"LS0tLS1CRUdJTiB(?:QUklWQVRF|SU0EgUFJJVkFU|FQyBQUklWQVRF|PUEVOU1NIIFBSSVZB)",
)


def _could_become(marker: bytes, text: bytes, position: int) -> bool:
    if len(text) - position <= len(marker):
        return marker.startswith(text[position:])
    return text.startswith(marker, position) and bool(_REST_OF_LINE.fullmatch(text, position + len(marker)))


class _Body(ValueReader):
    def __init__(self) -> None:
        self._in_run = self._has_run = self._has_other = False
        self._quiet = 0

    def step(self, text: bytes, position: int, final: bool, masked: list[Span]) -> int | None:
        if run := _RUN.match(text, position):
            end = run.end()
            if self._in_run or end - position >= _LONG_RUN:
                self._in_run = self._has_run = self.masks_on_flush = True
                masked.append((position, end))
            elif text[end : end + 3] in (b"", b" ", b"-", b" -") and not final:
                return None
            elif self.masks_on_flush and (
                end == len(text) or text.startswith(_ENDS_LINE + (b" --",) * self._has_run, end)
            ):
                masked.append((position, end))
            return end
        self._in_run = False
        if text[position] == ord("\n"):
            self._end_line()
            return position + 1
        if last := _LAST_LINE.match(text, position):
            masked.append(last.span())
            self.done = True
            return last.end()
        if _could_become(_LAST, text, position) and not final:
            return None
        filler = _FILLER.match(text, position)
        assert filler
        self._has_other = self._has_other or bool(filler[0].strip())
        return filler.end()

    def _end_line(self) -> None:
        if self._has_run:
            self._quiet = 0
        elif self._has_other or not self.masks_on_flush:
            self._quiet += 1
            self.masks_on_flush = False
        self.done = self._quiet >= _QUIET_LINES
        self._has_run = self._has_other = False


class _PuttyBody(ValueReader):
    """Lines of base64, up to the first character that is not: the dash of `Private-MAC`."""

    def step(self, text: bytes, position: int, final: bool, masked: list[Span]) -> int | None:
        if text[position] in b"\r\n":
            return position + 1
        if run := _RUN.match(text, position):
            masked.append(run.span())
            return run.end()
        self.done = True
        return position


class _BareBody(ValueReader):
    """The rest of a run of base64, and each line after it that holds nothing else."""

    def __init__(self) -> None:
        self._in_run = True

    def step(self, text: bytes, position: int, final: bool, masked: list[Span]) -> int | None:
        if self._in_run:
            if run := _RUN.match(text, position):
                masked.append(run.span())
                return run.end()
            self._in_run = self.masks_on_flush = False
        line = _BARE_LINE.match(text, position)
        if line and line.end() == len(text) and not final:
            return None
        if line and line[1] and len(line[1]) % 4 == 0 and text[line.end() : line.end() + 1] in b"\r\n":
            masked.append(line.span(1))
            return line.end()
        self.done = True
        return position


def _open_bare_body(text: bytes, end: int) -> ValueReader | None:
    return None if b"PRIVATE KEY-----" in text[max(0, end - 200) : end] else _BareBody()


def _pending(text: bytes) -> int:
    dash = text.find(b"-", -72)
    while dash >= 0 and not _could_become(_FIRST, text, dash):
        dash = text.find(b"-", dash + 1)
    return len(text) if dash < 0 else dash


PRIVATE_KEY = (
    bounded("secret", (_FIRST + _TITLE,), lambda text, hits: list(hits), _pending),
    open_ended("secret", (_FIRST + _TITLE,), lambda text, end: _Body(), counted=False),
    open_ended("secret", (rb"Private-Lines: \d\d?\r?\n",), lambda text, end: _PuttyBody()),
    open_ended("secret", _ENCODED_OPENINGS, _open_bare_body),
)
