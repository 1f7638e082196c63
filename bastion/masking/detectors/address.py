"""Street addresses, by their shape. A street with no number is a place, and nobody's address.

In Portuguese and Spanish the kind of street comes first and the number last. In English it is the other way round.
"""

import re
from collections.abc import Sequence

from bastion.masking.detectors.contract import Span, bounded
from bastion.masking.detectors.letters import (
    CAPITAL,
    ESCAPE_SO_FAR,
    LETTER,
    WORD_END,
    WORD_START,
    any_of,
    line_start,
    spellings,
    triggers_of,
)

# No more than this is read from the start of an address.
_REACH = 240

_ORDINAL = rb"(?:\.?(?:\xc2[\xaa\xb0\xba]|\\u00[abAB][aA0]))"
_NAME = rb"%b(?:%b|['-]){0,24}+\.?" % (CAPITAL, LETTER)
_FLAT = rb"(?:\d{1,5}%b?(?:-?[A-Za-z])?|[A-Z]\d{0,4})%b" % (_ORDINAL, WORD_END)
_UNIT = any_of(
    """
    apt apartment suite ste unit flat floor fl room building bldg ap apto apartamento bloco bl casa sala conjunto conj
    cj andar lote quadra torre loja piso planta puerta pta depto dpto departamento escalera esc oficina local int
    interior edif edificio
    """
)
_SIDE = any_of("andar piso planta fundos esq esquerdo dto direito izq izda izquierda dcha derecha bajo ático bis")
_DETAILS = rb"(?:(?:,? | - |,)(?:(?:%b\.? ?#?|# ?)%b|\d{1,2}%b(?: ?[A-Z]%b|\d%b)?|%b%b)){0,4}" % (
    _UNIT,
    _FLAT,
    _ORDINAL,
    WORD_END,
    _ORDINAL,
    _SIDE,
    WORD_END,
)
# A number that goes on is a time, a date or a version.
_WHOLE = rb"(?![:/.]\d|%%)%b" % WORD_END
# Anything but the end of a prompt or of a field.
_REST_SO_FAR = rb'(?:[^:?>$"|]|(?<=\d):\Z)*+'

_ALWAYS_STREETS = "rua avenida travessa alameda rodovia calle"
_STREETS = f"""
    {_ALWAYS_STREETS} av av. avda avda. trav. tv. al. rod. estrada praça pça. largo viela beco ladeira
    paseo plaza pza. carrera cra. camino carretera calzada ronda pasaje bulevar rambla travesía glorieta callejón
    quadra vila condomínio residencial loteamento fazenda sítio chácara praia calçada urbanização urbanización circuito
    cerrada privada andador diagonal transversal jirón prolongación cuesta pasadizo boulevard blvd. carrer passeig
"""
_SHORT_STREETS = (rb"R\. ", rb"\bC/", rb"\bc/ ", rb"Gran Via", rb"Gran V\xc3\xada")
_STREET = rb"(?:%b |(?:%b) ?)" % (any_of(_STREETS), b"|".join(_SHORT_STREETS))
_OF = rb"(?:d[aeo]s?|del|l[ao]s?|el|e|y)"
_NUMBER = rb"(?:%b ?|[nN]\.?%b\.? ?|# ?)?(?:\d{1,2}\.\d{3}|\d{1,5})(?:-\d{1,4}|-?[A-Za-z])?%b(?!%b)|[sS]/[nN]%b?%b" % (
    any_of("n n. no no. nro nro. num num. núm. número km"),
    _ORDINAL,
    _WHOLE,
    _ORDINAL,
    _ORDINAL,
    WORD_END,
)
_STREET_FIRST = re.compile(
    rb"%b(?:%b(?:(?:%b ){0,2}(?:%b|\d{1,3}%b?(?= %b | ?#|,)) ?){1,7}(?:, ?|- |(?<= ))|Gran V(?:i|\xc3\xad)a,? |"
    % (WORD_START, _STREET, _OF, _NAME, _ORDINAL, _OF)
    # In lower case, only the comma tells an address from a sentence.
    + rb"%b(?: %b{1,24}+){1,4}, ?)(?:%b)%b" % (any_of(_ALWAYS_STREETS), LETTER, _NUMBER, _DETAILS)
)
_STREET_FIRST_SO_FAR = re.compile(rb"%b%b%b\Z" % (WORD_START, _STREET, _REST_SO_FAR))

_SUFFIXES = """
    Street St Avenue Ave Road Rd Boulevard Blvd Lane Ln Drive Dr Court Ct Place Pl Square Sq Terrace Way Parkway Pkwy
    Highway Hwy Circle Crescent Close Trail Alley Plaza Gardens Mews Broadway Loop Park Ridge Grove Hill Hills Crossing
    Heights Pike Turnpike Expressway Freeway Cove Creek Manor Meadows Estates Parade Quay Wharf Apt Suite
"""
_EACH_SUFFIX = f"{_SUFFIXES} {_SUFFIXES.upper()}".encode().split()
_SUFFIX = b"(?:%b)" % b"|".join(_EACH_SUFFIX)
# It opens with a digit, so that a search skips quickly to the next one.
_DIGITS = rb"\d(?:(?<![\w\x80-\xff]\d)|(?<=\\[nrt]\d)|(?<=\xe2..\d))(?<!\d[.:/-]\d)\d{0,4}"
_HOUSE = rb"%b(?:-\d{1,4}|[A-Za-z])?,? " % _DIGITS
_STREET_WORD = rb"(?:%b|\d{1,3}(?i:st|nd|rd|th)) " % _NAME
_TOWN = rb"(?:,(?: %b){1,3},? (?:[A-Z]{2},? \d{5}(?:-\d{4})?|[A-Z]{1,2}\d[A-Z\d]? \d[A-Z]{2})%b)?" % (_NAME, WORD_END)
# The number of a flat shows an address whatever the street is called. With no number, a suite is a product.
_NUMBER_FIRST = re.compile(
    rb"%b(?P<name>(?:%b){0,4})(?P<suffix>%b)%b(?:(?<!Apt|APT)(?<!Suite|SUITE)|\.? #?%b)"
    rb"(?:\.(?=,| [NSEW#]| %b))?(?: [NS]?[NSEW]%b)?%b%b"
    % (_HOUSE, _STREET_WORD, _SUFFIX, WORD_END, _FLAT, _UNIT, WORD_END, _DETAILS, _TOWN)
)
_NUMBER_FIRST_SO_FAR = re.compile(
    rb"%b(?:-\d{0,4}|[A-Za-z])?,?(?: (?:%b){0,4}(?:%b%b%b|(?:%b|\d\w{0,4})?%b))?\Z"
    % (_DIGITS, _STREET_WORD, _SUFFIX, WORD_END, _REST_SO_FAR, _NAME, ESCAPE_SO_FAR)
)
_HOUSE_START = re.compile(_HOUSE)
_LONGEST_STREET = 120
# `500 GB Hard Drive` is no street.
_NO_STREET = re.compile(
    rb"(?i)\b(?:[kmgt]i?b|hard|dis[ck]|flash|usb|ssd|hdd|sata|dvd|tape|optical|google|supreme|the)\b"
)

_KINDS_SO_FAR = frozenset(
    kind[: size + 1] for kind in spellings(f"{_STREETS} r. c/ gran_vía") for size in range(len(kind))
)
_LAST_BYTES = frozenset(each[-1:] for each in _KINDS_SO_FAR)
_WORD_START = re.compile(WORD_START)
_STREET_START = re.compile(WORD_START + _STREET)
_LONGEST_KIND = 24


def _confirm_street_first(text: bytes, hits: Sequence[Span]) -> list[Span]:
    starts = {
        found.start() for _, end in hits for found in _STREET_START.finditer(text, max(0, end - _LONGEST_KIND), end)
    }
    return [found.span() for start in sorted(starts) if (found := _STREET_FIRST.match(text, start, start + _REACH))]


def _confirm_number_first(text: bytes, hits: Sequence[Span]) -> list[Span]:
    values = set()
    for _, end in hits:
        if text[end : end + 1].isalnum():
            continue
        # The number, up to four words, and the suffix.
        words = text[max(0, end - _LONGEST_STREET) : end].rsplit(b" ", 6)[-6:]
        for house in _HOUSE_START.finditer(text, end - len(b" ".join(words)), end):
            found = _NUMBER_FIRST.match(text, house.start(), house.start() + _REACH)
            if found is None or found.end("suffix") != end or _NO_STREET.search(found["name"]):
                continue
            if found["name"] or found["suffix"].lower() == b"broadway":
                values.add(found.span())
    return sorted(values)


def _kind_so_far(text: bytes) -> int:
    """Where the text ends in the first letters of a kind of street."""
    last = text[-_LONGEST_KIND:].lower()
    if last[-1:] in _LAST_BYTES:
        for size in range(len(last), 0, -1):
            if last[-size:] in _KINDS_SO_FAR and _WORD_START.match(text, len(text) - size):
                return len(text) - size
    return len(text)


def _street_first_pending(text: bytes) -> int:
    address = _STREET_FIRST_SO_FAR.search(text, line_start(text, _REACH))
    return address.start() if address else _kind_so_far(text)


def _number_first_pending(text: bytes) -> int:
    address = _NUMBER_FIRST_SO_FAR.search(text, line_start(text, _REACH))
    return address.start() if address else len(text)


ADDRESS = (
    bounded(
        "address",
        (*triggers_of(_STREETS, b" "), *_SHORT_STREETS),
        _confirm_street_first,
        _street_first_pending,
        without_hits=_kind_so_far,
        needs_starts=False,
    ),
    bounded(
        "address",
        tuple(b" " + suffix for suffix in _EACH_SUFFIX),
        _confirm_number_first,
        _number_first_pending,
        needs_starts=False,
    ),
)
