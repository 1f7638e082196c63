"""The parts of a JSON document that are not strings. They keep their types, so that the document keeps its shape."""

import re

from bastion.masking.detectors import lexicon
from bastion.masking.fake.stand_ins import StandIns

_EXPONENT = re.compile(r"(?=[eE])")
_STRUCTURAL_KEY = re.compile(rb"[A-Za-z_$@][A-Za-z_-]{0,39}[0-9]{0,2}")


def literal(stand_ins: StandIns, kind: str, written: bytes) -> bytes:
    """For a number or a boolean. One known boolean would give all the others away, so each is false."""
    if not written[-1:].isdigit():
        return b"false" if written == b"true" else written
    mantissa, *exponent = _EXPONENT.split(written.decode())
    return "".join([stand_ins.text(kind, mantissa), *exponent]).encode()


def is_structural(key: bytes) -> bool:
    """Whether a key inside a masked value is a field's name. In a map, keys are data: ids, addresses, people."""
    if not _STRUCTURAL_KEY.fullmatch(key):
        return False
    marks = lexicon.marks(key.decode().lower())
    is_word = not set(marks).isdisjoint("WI" if "G" in marks else "wWiI")
    return is_word or set(marks).isdisjoint("gGfF" if key[:1].isupper() else "G")
