"""The checks that run for each of the commonest hits: check digits, and the plain forms of phones and addresses.

Each loop decides on a value in its usual form between the delimiters of a table. For any other it calls the function
that its detector gives it, which has the whole rule.
"""

from collections.abc import Callable, Iterable

import cython

_DIGIT = cython.declare(cython.int, 1)
_LETTER = cython.declare(cython.int, 2)
_IN_LOCAL = cython.declare(cython.int, 4)
_IN_LABEL = cython.declare(cython.int, 8)
_SEPARATOR = cython.declare(cython.int, 16)
_IN_PHONE = cython.declare(cython.int, 32)
# A cell of a table begins after one of these, and ends before one.
_EDGE = cython.declare(cython.int, 64)
_DELIMITER = cython.declare(cython.int, 128)
_DIGITS, _LETTERS = b"0123456789", b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"
# In the order of the flags above.
_MEMBERS = (
    _DIGITS,
    _LETTERS,
    _DIGITS + _LETTERS + b"_.+-",
    _DIGITS + _LETTERS + b"_-",
    b" .-/",
    _DIGITS + b" ()./-",
    b",;|\t\r\n",
    b" ,;|=:\"'\t\r\n",
)
_CLASSES = cython.declare(
    bytes, bytes([sum([1 << bit for bit in range(8) if byte in _MEMBERS[bit]]) for byte in range(256)])
)

# The ranges of a card's first four digits, and the lengths that their issuer uses.
_ISSUERS = (
    ("4000-4999", (13, 16, 19)),  # Visa
    ("5100-5599 2221-2720", (16,)),  # Mastercard
    ("3400-3499 3700-3799", (15,)),  # American Express
    ("3000-3059 3090-3099 3600-3699 3800-3999", (14, 16, 19)),  # Diners Club, Hipercard
    ("3500-3599 6200-6299 6400-6599 6011 8100-8199 2200-2204", (16, 17, 18, 19)),  # JCB, UnionPay, Discover, Mir
    ("1800 2131", (15,)),  # JCB's older ranges
    ("5000-5099 6000-6999 8100-8299", (16,)),  # Elo, Hipercard, RuPay
    ("5018 5020 5038 5600-5899 6304 6390 6759 6761-6763", (12, 13, 14, 15, 16, 17, 18, 19)),  # Maestro
)


def _card_lengths() -> bytes:
    """For each four digits, a bit for each length from twelve up."""
    table = bytearray(10000)
    for ranges, lengths in _ISSUERS:
        bits = sum([1 << length - 12 for length in lengths])
        for each in ranges.split():
            for prefix in range(int(each[:4]), int(each[-4:]) + 1):
                table[prefix] |= bits
    return bytes(table)


_CARD_LENGTHS = cython.declare(bytes, _card_lengths())


@cython.cfunc
@cython.inline
def _class(text: bytes, index: cython.Py_ssize_t) -> cython.int:
    byte: cython.int = text[index]
    flags: cython.int = _CLASSES[byte]
    return flags


@cython.cfunc
def _is_cpf(text: bytes, start: cython.Py_ssize_t, end: cython.Py_ssize_t) -> cython.bint:
    count: cython.int = 0
    plain: cython.int = 0
    weighted: cython.int = 0
    index: cython.Py_ssize_t
    for index in range(start, end):
        digit: cython.int = text[index] - 48
        if 0 <= digit <= 9:
            # A running sum of running sums weights the digits n..1, and each check digit wants n+1..2.
            if count >= 9 and (count > 10 or -(weighted + plain) % 11 % 10 != digit):
                return False
            count += 1
            plain += digit
            weighted += plain
        elif not _class(text, index) & _SEPARATOR:
            return False
    return count == 11 and plain > 0


@cython.cfunc
def _is_cnpj(text: bytes, start: cython.Py_ssize_t, end: cython.Py_ssize_t) -> cython.bint:
    count: cython.int = 0
    first: cython.int = 0
    second: cython.int = 0
    index: cython.Py_ssize_t
    for index in range(start, end):
        if _class(text, index) & _SEPARATOR:
            continue
        # A letter counts as its capital's ASCII code less 48. The weights go round from 2 to 9, from the right.
        value: cython.int = text[index] - (80 if text[index] >= 97 else 48)
        if count > 13 or (count >= 12 and -(first if count == 12 else second) % 11 % 10 != value):
            return False
        first += value * (2 + (11 - count) % 8)
        second += value * (2 + (12 - count) % 8)
        count += 1
    return count == 14 and second > 0


@cython.cfunc
def _is_card(text: bytes, start: cython.Py_ssize_t, end: cython.Py_ssize_t) -> cython.bint:
    count: cython.int = 0
    prefix: cython.int = 0
    # Luhn's sum if the number ended here, and if it ended one digit later.
    here: cython.int = 0
    later: cython.int = 0
    index: cython.Py_ssize_t
    for index in range(start, end):
        digit: cython.int = text[index] - 48
        if 0 <= digit <= 9 and count < 19:
            here, later = later + digit, here + (2 * digit if digit < 5 else 2 * digit - 9)
            if count < 4:
                prefix = 10 * prefix + digit
            count += 1
        elif not _class(text, index) & _SEPARATOR:
            return False
    lengths: cython.int = _CARD_LENGTHS[prefix]
    return count >= 12 and here % 10 == 0 and lengths >> count - 12 & 1 == 1


def is_cpf(number: bytes) -> bool:
    """Whether it has eleven digits, of which the last two are the check digits. Separators are skipped."""
    return bool(_is_cpf(number, 0, len(number)))


def is_cnpj(number: bytes) -> bool:
    """Whether it has twelve digits or letters, and their two check digits. Separators are skipped."""
    return bool(_is_cnpj(number, 0, len(number)))


def is_card(number: bytes) -> bool:
    """Whether it has an issuer's prefix, one of its lengths and Luhn's check digit. Separators are skipped."""
    return bool(_is_card(number, 0, len(number)))


def is_plain_cpf(value: bytes) -> bool:
    """Whether a whole value is surely a CPF. With `.0` at its end it may be a shorter number."""
    return bool(_is_cpf(value, 0, len(value)) and value[-2] != 46 and value[-1] != 32)


def is_plain_card(value: bytes) -> bool:
    """The same for a card."""
    return bool(_is_card(value, 0, len(value)) and value[-2] != 46 and value[-1] != 32)


def is_found_alone(kind: str, text: bytes, start: cython.Py_ssize_t, end: cython.Py_ssize_t) -> bool:
    """Whether the detector of CPFs or of cards surely finds just this span, so that no label need vouch for it."""
    if not (0 < start < end - 10 < len(text) - 10 and _class(text, start - 1) & _class(text, end) & _EDGE):
        return False
    if kind == "cpf":
        is_official: cython.bint = text[start + 3] == text[start + 7] == 46 and text[start + 11] == 45
        return bool(end - start == 14 and is_official and _is_cpf(text, start, end))
    index: cython.Py_ssize_t
    for index in range(start, end):
        if not _class(text, index) & _DIGIT:
            return False
    return bool(text[start] != 49 and _is_card(text, start, end))


def is_plain_name(value: bytes) -> bool:
    """Whether a whole value is two or more words of letters, and is no placeholder or type, as `Not Set` is."""
    second: cython.Py_ssize_t = 0
    index: cython.Py_ssize_t
    for index in range(len(value)):
        byte: cython.int = value[index]
        if byte == 32:
            second = second or index + 1
        elif not (_class(value, index) & _LETTER or (index and 0x80 <= byte <= 0xC3)):
            return False
    if not 1 < second < len(value) - 1:
        return False
    # The second word of each of those starts with `se`, `va`, `no`, `nu` or `wi`.
    first: cython.int = value[second] | 32
    following: cython.int = value[second + 1] | 32
    return first << 8 | following not in (0x7365, 0x7661, 0x6E6F, 0x6E75, 0x7769)


def checked(
    kind: str, counts: Callable[[bytes, int, int], bool], text: bytes, hits: list[tuple[int, int]]
) -> list[tuple[int, int]]:
    """The CPFs, CNPJs or cards that pass their check, and that `counts` accepts where they stand.

    A hit has one more byte on either side. Hits come in order of their ends, so of two that start together the longer
    one stays.
    """
    values: list[tuple[int, int]] = []
    cpf: cython.bint = kind == "cpf"
    card: cython.bint = kind == "card"
    latest: cython.Py_ssize_t = -1
    repeats: cython.bint = False
    start: cython.Py_ssize_t
    end: cython.Py_ssize_t
    for start, end in hits:
        start, end = start + 1, end - 1
        if not (
            _is_cpf(text, start, end) if cpf else _is_card(text, start, end) if card else _is_cnpj(text, start, end)
        ):
            continue
        # Wherever they stand, eleven digits with three dots may be a network address, and fourteen digits a time.
        is_plain: cython.bint = card or (cpf and text[end - 3] != 46)
        if (is_plain and _class(text, start - 1) & _class(text, end) & _EDGE) or counts(text, start, end):
            values.append((start, end))
            repeats = repeats or start <= latest
            latest = max(latest, start)
    return list(dict(values).items()) if repeats else values


@cython.cfunc
def _may_be_no_phone(text: bytes, start: cython.Py_ssize_t, end: cython.Py_ssize_t) -> cython.bint:
    """Whether the digits at `start` begin as a date, a network address or a decimal does."""
    index: cython.Py_ssize_t = start
    while index < end and index - start < 4 and _class(text, index) & _DIGIT:
        index += 1
    if not start < index < end:
        return False
    return text[index] == 46 or ((index - start) % 2 == 0 and (text[index] == 45 or text[index] == 47))


def is_plain_phone(value: bytes) -> bool:
    """Whether a whole value is surely a phone's number, with no extension."""
    end: cython.Py_ssize_t = len(value)
    if not 8 <= end <= 32 or not _class(value, end - 1) & _DIGIT or value[end - 2] == 46 or value[0] == 32:
        return False
    start: cython.Py_ssize_t = 1 if value[0] == 43 else 0
    digits: cython.int = 0
    index: cython.Py_ssize_t
    for index in range(start, end):
        flags: cython.int = _class(value, index)
        if not flags & _IN_PHONE:
            return False
        digits += flags & _DIGIT
    return 7 <= digits <= 21 and not _may_be_no_phone(value, start, end)


@cython.cfunc
def _international(
    text: bytes, plus: cython.Py_ssize_t, lengths: Callable[[int], int], read: Callable[[bytes, int], int | None]
) -> cython.Py_ssize_t:
    """Where the number after a `+` ends, or zero."""
    index: cython.Py_ssize_t = plus + 1
    count: cython.int = 0
    prefix: cython.int = 0
    group: cython.int = 0
    while count <= 16 and index + 1 < len(text):
        if _class(text, index) & _DIGIT:
            if count < 4:
                prefix = 10 * prefix + text[index] - 48
            count += 1
            group += 1
        elif not (0 < group <= 12 and (text[index] == 32 or text[index] == 45) and _class(text, index + 1) & _DIGIT):
            break
        else:
            group = 0
        index += 1
    ends: cython.bint = _class(text, index) & _EDGE != 0 or text[index] == 34 or text[index] == 39
    # It has at most six groups, and only its first has more than twelve digits.
    is_plain: cython.bint = 7 <= count <= 15 and index - plus - count <= 6 and (group <= 12 or group == count)
    if ends and is_plain and _class(text, plus - 1) & _DELIMITER:
        possible: cython.int = lengths(prefix)
        if possible >> count & 1 and not _may_be_no_phone(text, plus + 1, index):
            return index
    return read(text, plus) or 0


def international_phones(
    lengths: Callable[[int], int],
    read: Callable[[bytes, int], int | None],
    text: bytes,
    hits: list[tuple[int, int]],
) -> list[tuple[int, int]]:
    """A hit ends eight bytes after its `+`. `lengths` has a bit for each count of digits that the first four allow."""
    values = []
    for hit in hits:
        plus: cython.Py_ssize_t = hit[1]
        plus -= 8
        if not _class(text, plus - 1) & _DIGIT:
            end: cython.Py_ssize_t = _international(text, plus, lengths, read)
            if end:
                values.append((plus, end))
    return values


def printed_phones(
    lengths: Callable[[int], int],
    read_dialled: Callable[[bytes, int], int | None],
    read: Callable[[bytes, int, int], int | None],
    text: bytes,
    hits: list[tuple[int, int]],
) -> list[tuple[int, int]]:
    """The numbers in a national form. One with a country's code before it is left to `international_phones`."""
    values = []
    done: cython.Py_ssize_t = 0
    start: cython.Py_ssize_t
    end: cython.Py_ssize_t
    for start, end in sorted(hits):
        start, end = start + 1, end - 1
        if end <= done:
            continue
        plus: cython.Py_ssize_t = start - 1
        while plus > 0 and plus >= start - 12 and text[plus] != 43:
            plus -= 1
        is_dialled: cython.bint = plus > 0 and plus >= start - 12 and text[plus + 1] != 48
        if is_dialled and _international(text, plus, lengths, read_dialled) >= end:
            done = end
            continue
        if not _class(text, start - 1) & _class(text, end) & _EDGE:
            end = read(text, start, end) or 0
        if end:
            values.append((start, end))
            done = end
    return values


def possible_keys(text: bytes, hits: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """Leaves out the hits in a word that only a table's delimiter and a digit follow, since that is no key."""
    kept = []
    for hit in hits:
        index: cython.Py_ssize_t = hit[1]
        last: cython.Py_ssize_t = min(index + 32, len(text) - 2)
        index -= 1
        while index < last and _class(text, index) & _LETTER:
            index += 1
        if index > last or text[index] not in (44, 59) or not _class(text, index + 1) & _DIGIT:
            kept.append(hit)
    return kept


@cython.cfunc
def _is_wide_letter(text: bytes, index: cython.Py_ssize_t) -> cython.bint:
    return 0xC3 <= text[index] <= 0xDF and 0x80 <= text[index + 1] <= 0xBF


@cython.cfunc
def _local_start(text: bytes, at: cython.Py_ssize_t) -> cython.Py_ssize_t:
    """Where an address's name starts, if it is short, and has only ASCII and letters of two bytes. Otherwise zero."""
    start: cython.Py_ssize_t = at
    while start > 2 and at - start < 64:
        if _class(text, start - 1) & _IN_LOCAL:
            start -= 1
        elif _is_wide_letter(text, start - 2):
            start -= 2
        else:
            break
    opens: cython.bint = _class(text, start - 1) & _DELIMITER != 0 and text[start - 1] != 39
    return start if opens and (_class(text, start) & (_DIGIT | _LETTER) or text[start] > 0x7F) else 0


@cython.cfunc
def _hash(text: bytes, start: cython.Py_ssize_t, end: cython.Py_ssize_t) -> cython.Py_ssize_t:
    return (text[start] * 127 + text[end - 1] * 31 + end - start) & 4095


def marks_of(words: Iterable[bytes]) -> bytes:
    """A table by which most other words can be told from these without being copied."""
    marks = bytearray(4096)
    for word in words:
        marks[_hash(word, 0, len(word))] = 1
    return bytes(marks)


@cython.cfunc
def _is_among(
    words: frozenset[bytes], marks: bytes, text: bytes, start: cython.Py_ssize_t, end: cython.Py_ssize_t
) -> cython.bint:
    return marks[_hash(text, start, end)] == 1 and text[start:end] in words


def pairs_of(words: Iterable[bytes]) -> bytes:
    """A table of these pairs of bytes."""
    pairs = bytearray(1 << 16)
    for word in words:
        pairs[int.from_bytes(word, "big")] = 1
    return bytes(pairs)


@cython.cfunc
def _has_pair(pairs: bytes, text: bytes, end: cython.Py_ssize_t) -> cython.bint:
    """Whether the line before `end` has one of these pairs, or is too long to tell."""
    pair: cython.int = 0
    index: cython.Py_ssize_t
    for index in range(end - 1, max(end - 256, -1), -1):
        byte: cython.int = text[index]
        if byte == 10:
            return False
        pair = byte << 8 | pair >> 8
        if pairs[pair]:
            return True
    return True


def addresses(
    unusual: frozenset[bytes],
    marks: bytes,
    hints: bytes,
    is_no_address: Callable[[bytes, int, int, int], bool],
    read: Callable[[bytes, int], tuple[int, int] | None],
    text: bytes,
    hits: list[tuple[int, int]],
) -> list[tuple[int, int]]:
    """A hit starts at an `@`. An address whose name, domain or last label is `unusual` is left to `read`.

    `marks` is from `marks_of(unusual)`, and `hints` from `pairs_of` what a line has before a login.
    """
    values = []
    for hit in hits:
        at: cython.Py_ssize_t = hit[0]
        end: cython.Py_ssize_t = at + 1
        # The start of the last label, and the classes that all of its bytes are in.
        label: cython.Py_ssize_t = end
        flags: cython.int = _LETTER
        dots: cython.int = 0
        while end - at < 128 and end + 1 < len(text):
            if _class(text, end) & _IN_LABEL:
                flags &= _class(text, end)
            elif _is_wide_letter(text, end):
                end, flags = end + 1, 0
            elif text[end] == 46 and end > label:
                label, flags, dots = end + 1, _LETTER, dots + 1
            else:
                break
            end += 1
        start: cython.Py_ssize_t = 0
        if flags and at + 1 < label < end - 1 < len(text) - 1 and _class(text, end) & _DELIMITER:
            # A version, such as `v1.2`, is no domain.
            is_name: cython.bint = not (
                _class(text, at + 1) & _DIGIT or (text[at + 1] == 118 and _class(text, at + 2) & _DIGIT)
            )
            start = _local_start(text, at) if is_name else 0
        if (
            not start
            or _is_among(unusual, marks, text, label, end)
            or _is_among(unusual, marks, text, start, at)
            or _is_among(unusual, marks, text, at + 1, end)
        ):
            span = read(text, at)
            if span:
                values.append(span)
            continue
        is_cell: cython.bint = _class(text, start - 1) & _class(text, end) & _EDGE != 0 and text[start - 1] not in (
            10,
            13,
        )
        is_bare: cython.bint = not is_cell and dots == 1 and text[end] != 58 and not _has_pair(hints, text, start)
        if is_cell or is_bare or not is_no_address(text, start, at, end):
            values.append((start, end))
    return values
