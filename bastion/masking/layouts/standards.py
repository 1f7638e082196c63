"""Formats whose fields go by a place or by a code rather than by a label: LDIF, vCard, HL7 v2 and passwd."""

import re
from collections.abc import Iterator

from bastion.masking.detectors.contract import Span
from bastion.masking.labels import Strength
from bastion.masking.layouts.finder import Findings, LayoutFinder, slice_at
from bastion.masking.layouts.keys import LOOKBEHIND
from bastion.masking.layouts.labelling import accepted
from bastion.masking.layouts.shapes import Evidence

# Each code with a label that means the same.
_LDIF = {b"cn": b"surname", b"sn": b"surname", b"gecos": b"surname"}
_VCARD = {b"N": b"surname", b"FN": b"surname", b"NICKNAME": b"surname", b"ADR": b"street_address"}
_HL7 = {
    b"PID": {5: b"surname", 6: b"surname", 7: b"birth_date", 9: b"surname", 11: b"street_address"},
    b"NK1": {2: b"surname", 4: b"street_address", 16: b"birth_date"},
    b"GT1": {3: b"surname", 5: b"street_address", 8: b"birth_date"},
    b"IN1": {16: b"surname", 18: b"birth_date", 19: b"street_address"},
    b"DG1": {3: b"diagnosis", 4: b"diagnosis"},
    b"AL1": {3: b"allergy", 5: b"allergy"},
}
_HEADS = (
    rb"(?P<ldif>%b): " % b"|".join(_LDIF),
    rb"(?P<base64>[A-Za-z]+):: ",
    rb"(?:item\d\.)?(?P<vcard>%b)(?:;[^:\r\n]*)?:" % b"|".join(_VCARD),
    rb"(?P<hl7>%b)\|" % b"|".join(_HL7),
    # The accounts of people are numbered from a thousand.
    rb"[\w.-]+:[x*]:(?P<passwd>\d{4,10}):\d+:",
)
_HEAD = re.compile(rb"[\r\n](?:%b)\Z" % b"|".join(_HEADS))
_LONGEST_HEAD = 160
_PERSON = re.compile(rb"(?i)uid[=:]|objectclass: \w*(?:person|user|account)|ou=(?:people|users|pessoas|usuarios)")
_BASE64 = re.compile(rb"[A-Za-z0-9+/]{4,}+=*+\Z")
_GECOS = re.compile(rb"[^,: ]++ [^,:]++")
_FIELD = re.compile(rb"[^|]*+\|?")

TRIGGERS = tuple(rb"[\r\n]" + re.sub(rb"\?P<\w+>", b"?:", head) for head in _HEADS)


class StandardFinder(LayoutFinder):
    """Masks the fields of one line of these formats."""

    def _open(self, text: bytes, end: int, final: bool, found: Findings) -> int:
        if not (head := _HEAD.search(text, max(0, end - _LONGEST_HEAD), end)):
            return end
        line, _ = slice_at(text, end)
        entry = re.split(rb"\n\r?\n", text[max(0, end - LOOKBEHIND) : end])[-1]
        for name, (start, stop), trusted in _fields(head, line, entry):
            labels = self._labelling.labels(name)
            if trusted is None:
                labels = tuple(label for label in labels if label.strength == Strength.SURE)[:1]
            else:
                labels = accepted(labels, line[start:stop], trusted, bool)
            found.value(labels, end + start, end + stop)
        return end


def _fields(head: re.Match[bytes], line: bytes, entry: bytes) -> Iterator[tuple[bytes, Span, Evidence | None]]:
    """Each field's label and span, and what its value must show, unless the format leaves no doubt."""
    whole = 0, len(line)
    if code := head["ldif"] or head["base64"]:
        if (code == b"cn" and not _PERSON.search(entry)) or (head["base64"] and not _BASE64.match(line)):
            return
        yield _LDIF.get(code, code), whole, None if head["base64"] else Evidence.POSSIBLE
    elif code := head["vcard"]:
        if re.match(rb"[^ \d]" if code in (b"FN", b"NICKNAME") else rb"[^;]*+;.*;", line):
            yield _VCARD[code], whole, None
    elif code := head["hl7"]:
        for number, field in enumerate(_FIELD.finditer(line) if line[:1] in b"|0123456789" else (), 1):
            if number in _HL7[code]:
                yield _HL7[code][number], (field.start(), field.start() + len(field[0].rstrip(b"|"))), None
    elif name := _GECOS.match(line):
        yield b"surname", name.span(), Evidence.LIKELY
