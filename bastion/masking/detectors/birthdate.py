"""A date after words of prose that say it is of a birth."""

import re

from bastion.masking.detectors.contract import Span
from bastion.masking.detectors.cues import REACH, after_cue
from bastion.masking.detectors.letters import any_of

_CUES = """
    born date_of_birth birth_date birthdate birthday dob d.o.b. nascido nascida nascido(a) nasceu nasci nascimento
    aniversário nacido nacida nacido(a) nació nací nacimiento cumpleaños
"""
_MONTH = rb"%b\.?(?![A-Za-z])" % any_of(
    """
    january february march april may june july august september october november december jan feb mar apr jun jul aug
    sep sept oct nov dec janeiro fevereiro março abril maio junho julho agosto setembro outubro novembro dezembro fev
    abr mai ago set out dez enero febrero marzo mayo junio julio septiembre setiembre octubre noviembre diciembre ene
    dic
    """
)
_DAY = rb"[0-3]?\d(?:st|nd|rd|th|\xc2[\xb0\xba])?"
_YEAR = rb"(?:1[89]|20)\d\d"
_OF = rb"(?:(?: (?:of|del?))? |, |[/-])"
_SLASH = rb"(?:[.-]|\\?/)"
_DATE = b"|".join(
    (
        rb"%b%b[01]?\d%b[0-3]?\d" % (_YEAR, _SLASH, _SLASH),
        rb"[0-3]?\d%b[0-3]?\d%b(?:%b|\d\d)" % (_SLASH, _SLASH, _YEAR),
        rb"%b%b%b(?:%b%b|[/-]\d\d)?" % (_DAY, _OF, _MONTH, _OF, _YEAR),
        rb"%b(?: %b(?!\d)(?:,? %b)?|%b%b)" % (_MONTH, _DAY, _YEAR, _OF, _YEAR),
        _YEAR,
    )
)
_LINK = any_of("is was on in the é era em no na a ao aos dia es el en día")
# The place may come first: `born in Recife on …`.
_PLACE = rb"(?:in|em|en) (?:(?:(?-i:[A-Z])|\xc3)[^\s\d]{1,20} (?:d[aeo] )?){1,4}"
_VALUE = re.compile(rb" ?(?:%b)?(?:%b ){0,3}(%b)(?![.,/-]?\d)" % (_PLACE, _LINK, _DATE), re.I)


def _read(text: bytes, start: int) -> Span | None:
    found = _VALUE.match(text, start, start + REACH)
    return (found.start(1), found.end(1) - found[1].endswith(b".")) if found else None


BIRTHDATE = after_cue("birthdate", _CUES, _read)
