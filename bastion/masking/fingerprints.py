"""Recognises the masks that a user was shown when they come back in a write.

Stars alone prove nothing, since people write their own. So a mask is known by its *shape*, such as how many stars it
has, together with one thing beside it: the name of its field, the word before it or the word after it. Each such pair
is a *fingerprint*. One that matches is enough, so a mask is still known after the text around it has been edited.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from functools import lru_cache

from bastion.masking import escapes
from bastion.masking.fake.shown import ShownStandIns
from bastion.masking.json_piece import JsonPiece
from bastion.masking.spans import runs_of_stars
from bastion.masking.styles import HIDDEN
from protocols.transport import large, scanning

# What stood beside a mask, and the mask's shape.
Fingerprint = tuple[bytes, bytes]

# The shapes that are not a count of stars.
TOKEN, WHOLE_FIELD = b"token", b"whole"
# These contexts are not words. The first says that a shape was shown at all, the second that it was in some field.
ANYWHERE, ANY_FIELD = b"#", b"?"
# This fingerprint says only that the user has been shown some mask.
SOME_STARS: Fingerprint = (b"", b"stars")
# Any compressed file, and most source code, contains these shapes by chance.
COMMON_SHAPES = frozenset((b"1", b"1@", b"2", b"2@"))
# Past so many in one action, a mask is known only by the signs on either side of it, so that memory stays bounded.
MOST_BY_WORDS = 4000

_LONGEST_RUN = 200
# People seldom write this many stars together, except to draw a line.
_DISTINCTIVE_RUN = 6
_REACH = 160
_STARS = re.compile(rb"\*\**@?")
_TOKEN = re.compile(rb"_[A-Za-z2-7]{16}\b")
_RUN = re.compile(r"\*+")
_LETTER = re.compile(r"\w")
# Read away from a mask, in either direction: the signs up to the nearest word, and that word.
_NEIGHBOUR = re.compile(rb"([^A-Za-z0-9*\r\n]{0,96})([A-Za-z0-9][\w-]{0,63})?")
_STARS_AND_NEXT = re.compile(b"(%b)%b" % (_STARS.pattern, _NEIGHBOUR.pattern))
_ESCAPE = re.compile(rb'\\++([nrt"/*]|u[0-9A-Fa-f]{4})?')
_UNESCAPED = {b"n": b"\r", b"r": b"\r", b"t": b"\t", b'"': b'"', b"/": b"/", b"*": b"*", None: b"\\"}
_QUOTES = (b'"', b"'")
_WHOLE_FIELD = HIDDEN.encode()
_OF_ANY_WHOLE_FIELD = frozenset({(ANYWHERE, WHOLE_FIELD), (ANY_FIELD, WHOLE_FIELD), SOME_STARS})


class ShownMasks:
    """The fingerprints of the masks in one action's answer, until they are taken."""

    def __init__(self) -> None:
        self._fields: set[Fingerprint] = set()
        self._others: set[Fingerprint] = set()
        self._by_words: set[Fingerprint] = set()
        self.stand_ins = ShownStandIns()

    def __bool__(self) -> bool:
        return bool(self._fields or self._others or self.stand_ins)

    @property
    def _has_room(self) -> bool:
        return len(self._by_words) < MOST_BY_WORDS

    def take(self) -> tuple[set[Fingerprint], set[Fingerprint]]:
        """Returns and forgets the fingerprints that name a field, and the others."""
        if SOME_STARS not in self._others and any(word == ANYWHERE for word, _ in self._others):
            self._others.add(SOME_STARS)
        taken, self._fields, self._others = (self._fields, self._others), set(), set()
        return taken

    def field(self, names: Iterable[str], shape: bytes) -> None:
        self._fields.update((context(name), shape) for name in names)
        self._others.update(((ANYWHERE, shape), (ANY_FIELD, shape)))

    def add(self, fields: set[Fingerprint], others: set[Fingerprint]) -> None:
        """The reverse of `take`."""
        self._fields |= fields
        self._others |= others

    def whole_fields(self, names: frozenset[str]) -> None:
        self._fields |= _of_whole_fields(names)
        self._others |= _OF_ANY_WHOLE_FIELD

    def null(self, names: Collection[str], kinds: Iterable[str]) -> None:
        """Notes a NULL that stands in for a value of these kinds."""
        contexts = (*map(context, names), ANY_FIELD)
        self._fields.update((each, null_shape(kind)) for kind in ("", *kinds) for each in contexts)

    def revealed(self, kinds: Iterable[str]) -> None:
        self._others.update(map(reveal_of, kinds))

    def value(self, names: Collection[str], clear: bytes, shown: bytes) -> None:
        """Notes a field's value that masking has altered, or several with line breaks between them.

        An empty `clear` means that it was masked as a whole. Its words are then only what a style left, and are unused.
        """
        if shown == _WHOLE_FIELD:
            self.field(names, WHOLE_FIELD)
            return
        if names and shown and not shown.strip(b"*") and 0x2A not in clear:
            # Stars alone have no words beside them.
            self.field(names, shape_of(shown))
            return
        runs = _STARS.findall(shown)
        for run in Counter(runs) - Counter(_STARS.findall(clear)) if b"*" in clear else set(runs):
            self.field(names, shape_of(run))
        if b"_" in shown and len(_TOKEN.findall(shown)) > len(_TOKEN.findall(clear)):
            self.field(names, TOKEN)
        if clear and (self._has_room or not names):
            self.text(clear, shown, named=bool(names))

    def document(self, piece: JsonPiece, column: Collection[str] = ()) -> None:
        """Notes the masks in JSON. `column` names the column that stores it, since SQL can set one key in place."""
        for key, clear, shown in set(piece.altered):
            names = {key.decode(errors="replace"), *(() if shown == _WHOLE_FIELD else column)}
            self.value(names - {""}, clear, shown)
        for key, kind in piece.nulled:
            self.null([key.decode(errors="replace")], [kind])

    def text(self, clear: bytes, shown: bytes, *, named: bool = False) -> None:
        """Notes a text that masking has altered. The stars that it had already are left out."""
        clear, shown = _readable(clear), _readable(shown)
        if self._has_room:
            for fingerprint in _shown_in(shown, named) - _shown_in(clear, named):
                self._by_words.add(fingerprint)
                self._others.update((fingerprint, (ANYWHERE, fingerprint[1])))
                if not self._has_room:
                    break
        if not (self._has_room or named) and (rest := _by_signs_in(shown)):
            rest -= _by_signs_in(clear)
            self._others.update(rest, [(ANYWHERE, shape) for _, shape in rest])


class LineFingerprinter:
    """Fingerprints the masks in a stream, piece by piece. It keeps enough of each piece to read the next."""

    def __init__(self, shown: ShownMasks) -> None:
        self._fingerprints = shown
        self._clear = self._shown = b""

    def feed(self, clear: bytes, shown: bytes) -> None:
        clear, shown = self._clear + clear, self._shown + shown
        if clear == shown:
            self._clear = self._shown = last_line(clear)
            return
        self._fingerprints.text(clear, shown)
        self._clear, self._shown = last_line(clear), last_line(shown)
        # Only a mask that may go on, or that has no whole word after it yet, is read again.
        after = _NEIGHBOUR.match(self._shown, self._shown.rfind(b"*") + 1)
        if after and after.end() < len(self._shown):
            self._clear = self._shown


class SentText:
    """A text on its way to a target, in which masks are looked for."""

    def __init__(self, text: bytes) -> None:
        self._text = _readable(text)
        self.shapes = {shape_of(run) for run in {found[0] for found in scanning.finditer(_STARS, self._text)}}
        if b"3" in self.shapes:
            self.shapes.add(WHOLE_FIELD)

    def in_field(self) -> set[bytes]:
        """The shapes to look for under its field's name."""
        whole = self._text.strip(b' "') == _WHOLE_FIELD
        return self.shapes - (set() if whole else {WHOLE_FIELD}) | ({TOKEN} if _TOKEN.search(self._text) else set())

    def is_one_mask(self, *, surely: bool) -> bool:
        """Whether it could be a field that is masked as a whole. `surely` leaves out what people often write."""
        run = _STARS.match(self._text.lstrip(b'"'))
        whole = run is not None and b" " not in self._text and b"\n" not in self._text
        return whole and run is not None and (not surely or len(run[0]) >= _DISTINCTIVE_RUN or run[0].endswith(b"@"))

    def fingerprints(self, shapes: Collection[bytes], *, more: bool = False) -> Iterator[tuple[Fingerprint, int]]:
        """The fingerprints of its stars that have these shapes, each with the number of line breaks before it.

        With `more`, the text goes on, so the stars near its end are left until what follows them is known.
        """
        text, lines, counted = self._text, 0, 0
        for run in _STARS.finditer(text):
            shape = shape_of(run[0])
            if shape not in shapes and not (shape == b"3" and WHOLE_FIELD in shapes):
                continue
            lines, counted = lines + text.count(b"\n", counted, run.start()), run.start()
            before, left, after, right = _neighbours(run)
            if more and run.end() + len(after) >= len(text):
                continue
            found = [*_by_words(shape, before, left, after, right), _by_signs(run)]
            if shape == b"3" and left and (before[-1:] in (*_QUOTES, b"=") or before.strip() == b":"):
                found.append((left, WHOLE_FIELD))
            yield from ((each, lines) for each in found)


@lru_cache(4096)
def context(name: str) -> bytes:
    """A field's name as a context, which is the same for `birth_date`, `birthDate` and `birth-date`."""
    return _word(name.encode(errors="replace")) or b"."


@lru_cache(1024)
def _of_whole_fields(names: frozenset[str]) -> frozenset[Fingerprint]:
    return frozenset((context(name), WHOLE_FIELD) for name in names)


def shape_of(run: bytes) -> bytes:
    return b"%d%b" % (min(run.count(b"*"), _LONGEST_RUN), run.lstrip(b"*"))


def null_shape(kind: str = "") -> bytes:
    return b"null %b" % kind.encode()


def reveal_of(kind: str) -> Fingerprint:
    """Says that the user has been shown this kind in clear."""
    return b"!", kind.encode()


def may_contain_mask(data: bytes) -> bool:
    if len(data) <= scanning.WINDOW:
        return b"*" in data or b"\\u002" in data or _TOKEN.search(data) is not None
    return large.has(b"*", data) or large.has(b"\\u002", data) or scanning.search(_TOKEN, data) is not None


def last_line(text: bytes) -> bytes:
    """The last line, or the end of a long one, cut so that no mask loses its start or the word before it."""
    tail = text[-_LONGEST_RUN - 4 * _REACH :]
    if (start := max(tail.rfind(b"\n"), tail.rfind(b"\r")) + 1) or len(tail) == len(text):
        return tail[start:]
    rest = tail[tail.rfind(b"*", 0, _REACH) + 1 :].lstrip(b"*")
    return rest or tail


def token_kinds(data: bytes, kinds: Iterable[str]) -> set[str]:
    """The kinds, among these, of which `data` contains a token."""
    heads = [data[max(found.start() - _REACH, 0) : found.start()].lower() for found in _TOKEN.finditer(data)]
    return {kind for kind in kinds if any(head.endswith(kind.encode()) for head in heads)}


def looks_masked(data: bytes, *, partial: bool) -> bool:
    """Whether a value for a masked field is what a style leaves of a value, or is built on that.

    Emphasis and banners pass, since their stars come in equal pairs with words between them.
    """
    try:
        text = data.decode()
    except UnicodeError:
        return False
    # For each count of stars, where the runs that have no partner yet end.
    unpaired: defaultdict[int, list[int]] = defaultdict(list)
    for run in _RUN.finditer(text):
        start, end = run.span()
        before, after, earlier = text[start - 1 : start], text[end : end + 1], unpaired[end - start]
        if after == "@" and not before.isalnum():
            return True
        if end - start < len(HIDDEN):
            continue
        # A whole value, an array's item and a quoted string all start so.
        opens = before in ("", *"\"'{[,")
        if opens and after in ("", *"\"'}],"):
            return True
        if earlier and not after.isalnum() and _LETTER.search(text, earlier[-1], start):
            earlier.pop()
        elif end - start == len(HIDDEN) or (after.isalnum() and (opens or partial)):
            earlier.append(end)
    return any(unpaired.values())


def _readable(text: bytes) -> bytes:
    """Takes colours and the quoting of JSON or a shell out of a text. Line feeds are neither added nor dropped."""
    if b"*" not in text:
        return text
    if escapes.has_tokens(text):
        text = escapes.TOKEN.sub(lambda token: escapes.reading(token[0]), text)
    return _ESCAPE.sub(lambda found: _UNESCAPED.get(found[1], b"\x80"), text) if b"\\" in text else text


def _word(text: bytes) -> bytes:
    return text.translate(None, b"_- ").lower()


def _neighbours(run: re.Match[bytes]) -> tuple[bytes, bytes, bytes, bytes]:
    """The signs before a run of stars and the word before those, then the signs and the word after it."""
    text, start = run.string, run.start()
    back, on = _NEIGHBOUR.match(text[max(start - _REACH, 0) : start][::-1]), _NEIGHBOUR.match(text, run.end())
    assert back and on
    return back[1][::-1], _word((back[2] or b"")[::-1]), on[1], _word(on[2] or b"")


def _by_words(shape: bytes, before: bytes, left: bytes, after: bytes, right: bytes) -> list[Fingerprint]:
    words = [(word, shape) for word in (left, right and b">" + right) if word]
    # At the edge of a line a mask has only one word beside it, which may be the one that was edited.
    is_long = shape.isdigit() and int(shape) >= _DISTINCTIVE_RUN
    signs = [(b"%b|%b" % (before.strip(), after.strip()), shape)]
    return words + signs if len(words) == 1 and is_long and (before + after).strip() else words or signs


def _shown_in(text: bytes, named: bool) -> Counter[Fingerprint]:
    found: Counter[Fingerprint] = Counter()
    for run, count in runs_of_stars(text, _REACH).items():
        for fingerprint in _shown_as(run, named):
            found[fingerprint] = found.get(fingerprint, 0) + count
    return found


def _by_signs_in(text: bytes) -> Counter[Fingerprint]:
    found: Counter[Fingerprint] = Counter()
    for run, count in runs_of_stars(text, 1).items():
        found[_by_signs(next(_STARS.finditer(run)))] += count
    return found


# A log has the same words beside its masks over and over.
@lru_cache(1024)
def _shown_as(text: bytes, named: bool) -> list[Fingerprint]:
    """The fingerprints of the first run of stars."""
    start = text.index(b"*")
    forwards, backwards = _STARS_AND_NEXT.match(text, start), _NEIGHBOUR.match(text[:start][::-1])
    assert forwards and backwards
    on, back = forwards.groups(b""), backwards.groups(b"")
    run, after, right, before, left = on[0], on[1], _word(on[2]), back[0][::-1], _word(back[1][::-1])
    shape = shape_of(run)
    if named and not (left or right):
        return []
    found = _by_words(shape, before, left, after, right)
    # A program may take it out of its quotes, as Ansible does with a command's output.
    if not named and before.endswith(b'"') and after[:1] in (b"", b'"') and len(run) >= _DISTINCTIVE_RUN:
        found.append((b"|", shape))
    return found


def _by_signs(run: re.Match[bytes]) -> Fingerprint:
    sides = (run.string[run.start() - 1 : run.start()], run.string[run.end() : run.end() + 1])
    return b"~%b~%b" % tuple(b"a" if side.isalnum() else side.strip(b"\r\n") for side in sides), shape_of(run[0])
