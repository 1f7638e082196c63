"""The values of a Kubernetes Secret, in YAML and JSON, and in the annotation that repeats them.

kubectl prints `data` before `kind`, and a finished line cannot wait. So a value under `data` is told from a ConfigMap's
by being base64, which every value of a Secret is. Only a Secret has `stringData`.
"""

import re
from abc import abstractmethod
from base64 import b64decode
from collections.abc import Callable

from bastion.masking.detectors.contract import Span
from bastion.masking.detectors.open_ended import ValueReader, open_ended
from bastion.masking.detectors.secrets.places import REACH, last_line
from bastion.masking.labels.placeholders import is_placeholder

# A value is judged by this much of its start.
_SAMPLE = 64
_LONGEST_KEY = 320
_BASE64 = re.compile(rb"(?:[A-Za-z0-9+/]{4})*+(?:[A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?")
_TEXT = re.compile(rb"(?:[\t\n\r -~]|[\xc2-\xc5][\x80-\xbf]|\xe2[\x80-\xbf]{2})++(?:[\xc2-\xe2][\x80-\xbf]?)?")
_RANDOM = re.compile(rb"(?=.*[A-Z].*[A-Z])(?=.*[a-z])(?=.*[\d+])(?!/[a-z]+/).{16,}|.{6,}=")
_KIND = re.compile(rb"(?s).*kind\\?\"?: ?\\?\"?(Secret|ConfigMap)")
_SORTED = re.compile(rb"apiVersion\\?\"?: ?\\?\"?v1\\?\"?,?\s*\\?\"?data\W*\Z")

Judge = Callable[[bytes], bool]


def _is_base64(value: bytes) -> bool:
    return bool(value and _BASE64.fullmatch(value))


def _is_encoded_text(value: bytes) -> bool:
    return _is_base64(value) and not value.isdigit() and bool(_TEXT.fullmatch(b64decode(value)))


def _is_encoded(value: bytes) -> bool:
    return _is_encoded_text(value) or (_is_base64(value) and bool(_RANDOM.fullmatch(value)))


def _judge(before: bytes) -> Judge | None:
    if b"stringData" in before[-20:]:
        return lambda value: not is_placeholder(value)
    if _SORTED.search(before[-96:]):
        return _is_encoded
    if kind := _KIND.match(before):
        return _is_base64 if kind[1] == b"Secret" else None
    # Long metadata may have put the kind out of reach.
    return (
        _is_encoded_text if re.search(rb"metadata|kubernetes|Opaque|fieldsV1|f:type|helm|namespace", before) else None
    )


class _Entries(ValueReader):
    """The entries of one mapping. `_entry` reads up to a value, and the value then runs for as long as `_body` does."""

    masks_on_flush = False
    # What may yet turn out to be part of a value.
    _UNDECIDED = re.compile(rb"\\{0,3}")

    def __init__(self, judge: Judge, body: bytes) -> None:
        self._judge = judge
        self._body = re.compile(body)
        self._in_value = False
        self._is_secret: bool | None = None

    def step(self, text: bytes, position: int, final: bool, masked: list[Span]) -> int | None:
        if not self._in_value:
            self.masks_on_flush = False
            return self._entry(text, position, final)
        run = self._body.match(text, position)
        assert run
        is_open = not final and self._UNDECIDED.fullmatch(text, run.end()) is not None
        if self._is_secret is None:
            if is_open and len(run[0]) < _SAMPLE:
                self.masks_on_flush = self._judge(run[0])
                return None
            self._is_secret = self._accepts(run[0][:_SAMPLE])
        if self._is_secret and run[0]:
            masked.append(run.span())
        self._in_value = is_open
        return run.end() if run[0] or not is_open else None

    def _accepts(self, sample: bytes) -> bool:
        return self._judge(sample)

    @abstractmethod
    def _entry(self, text: bytes, position: int, final: bool) -> int | None: ...


class _JsonEntries(_Entries):
    _KEY = re.compile(rb"(?:\\?\",)?\s{0,64}\\?\"[\w.-]{1,253}\\?\": ?\\?\"")
    _KEY_SO_FAR = re.compile(rb"(?:\\?(?:\",?)?)?\s{0,64}\\?(?:\"[\w.-]{0,253}\\?(?:\"(?:: ?\\?)?)?)?")

    def _entry(self, text: bytes, position: int, final: bool) -> int | None:
        if key := self._KEY.match(text, position):
            self._in_value, self._is_secret = True, None
            return key.end()
        self.done = final or not self._KEY_SO_FAR.fullmatch(text, position)
        return position if self.done else None


class _YamlEntries(_Entries):
    _UNDECIDED = re.compile(rb"[\"']?")

    def __init__(self, judge: Judge, indent: int) -> None:
        super().__init__(judge, rb"(?:[^\r\n\"']++|[\"'](?=[^\r\n]))*+")
        self._indent = indent
        # The indentation of the keys. Lines that are deeper belong to a block of text.
        self._keys = 0

    def _accepts(self, sample: bytes) -> bool:
        return not re.fullmatch(rb"[|>][-+\d]* *", sample) and self._judge(re.sub(rb"[\"']? +(?:#.*)?\Z", b"", sample))

    def _entry(self, text: bytes, position: int, final: bool) -> int | None:
        if text[position] in b"\r\n" or text[position - 1] not in b"\r\n":
            return position + 1
        head = text[position : position + _LONGEST_KEY]
        indent = len(head) - len(head.lstrip(b" "))
        if indent == len(head) < _LONGEST_KEY and not final:
            return None
        if indent <= self._indent:
            self.done = True
            return position
        self._keys = self._keys or indent
        start = indent
        if indent <= self._keys:
            if not final and len(head) < _LONGEST_KEY and re.fullmatch(rb" *[\w.\"'-]*(?:: *)?", head):
                return None
            if not (key := re.match(rb" *[\w.\"'-]+: +[\"']?", head)):
                return position + 1
            start = key.end()
        self._in_value, self._is_secret = True, None
        return position + start


def _open(text: bytes, end: int) -> ValueReader | None:
    before = text[max(0, end - REACH) : end]
    if end > len(text) or not (judge := _judge(before)):
        return None
    if not before.endswith(b"{"):
        line = last_line(before[:-1])
        return _YamlEntries(judge, len(line) - len(line.lstrip(b" -")))
    if before.rstrip(b" :{").endswith(b'\\"'):
        return _JsonEntries(judge, rb"(?:[^\"\\\r\n]++|\\\\\\[\"\\]|\\\\[^\\\"\r\n]|\\[^\\\"\r\n])*+")
    return _JsonEntries(judge, rb"(?:[^\"\\\r\n]++|\\[^\r\n])*+")


KUBERNETES = open_ended("secret", (rb"\s(?:data|stringData):[\r\n]", rb"\"(?:data|stringData)\\?\": ?\{"), _open)
