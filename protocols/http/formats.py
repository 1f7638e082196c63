"""Reads a request's body as it arrives, and cuts it into pieces of JSON or text that can each be judged alone.

A value is given out by the call that brings the byte which ends it, so a target never has all of one that is unjudged.
"""

import codecs
import contextlib
import csv
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from email.message import Message
from email.parser import BytesHeaderParser
from email.utils import collapse_rfc2231_value
from typing import Protocol
from urllib.parse import parse_qsl

from protocols.contract import Code, Refused
from protocols.http import codings, describe
from protocols.http.assignments import as_json, from_text
from protocols.http.relay import looks_like_json

# As a refusal names it, and the JSON or text.
Piece = tuple[str, bytes]

# A longer line, field or object is judged in parts.
_LONGEST = 1 << 20
# Each part of a line starts with this much of the one before it, which holds a mask and the words beside it.
_OVERLAP = 1024
_LONGEST_HEAD = 64 << 10
_MOST_NESTING = 4
_GZIP = b"\x1f\x8b\x08"
_BOMS = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)
_SPACE = b" \t\r\n\x1e"
_INSIDE_STRING = re.compile(rb'(?:[^"\\]++|\\.)*+', re.DOTALL)
_TO_BRACKET = re.compile(rb'(?:[^"\[\]{},]++|("(?:[^"\\]++|\\.)*+")|(,))*', re.DOTALL)
_CLOSING = {b"[": b"]", b"{": b"}"}


class Reader(Protocol):
    def feed(self, data: bytes, last: bool) -> Iterator[Piece]:
        """Raises Refused. It must be read to its end before the next call."""


@dataclass(frozen=True)
class About:
    """What is known of some content before it is read."""

    place: str
    content_type: str
    # The most of one JSON value that is held.
    limit: int
    # The field that it is for, if it turns out to be one value: a part's name, or the last step of the path.
    name: str = ""
    nesting: int = 0

    def within(self, **changes: str) -> "About":
        if self.nesting >= _MOST_NESTING:
            raise Refused(Code.MALFORMED, f"the body has parts or compression more than {_MOST_NESTING} deep")
        return replace(self, nesting=self.nesting + 1, **changes)  # type: ignore[arg-type]


class Content:
    """Chooses its readers by the first bytes as well as the type, since curl calls anything a form."""

    def __init__(self, about: About) -> None:
        self._about = about
        self._type = Message()
        self._type["content-type"] = about.content_type
        self._start = b""
        self._readers: list[Reader] = []

    def feed(self, data: bytes, last: bool) -> Iterator[Piece]:
        if not self._readers:
            self._start = data = self._start + data
            if not last and len(data.lstrip(_SPACE)) < len(codecs.BOM_UTF32) and len(data) < _OVERLAP:
                return
            self._readers, self._start = self._choose(data), b""
        for reader in self._readers:
            yield from reader.feed(data, last)

    def _choose(self, start: bytes) -> list[Reader]:
        about, media = self._about, self._type.get_content_type()
        charset = self._type.get_content_charset("")
        if start.startswith(_GZIP):
            return [Compressed(Content(about.within()), declared=False)]
        says_wide = charset.startswith(("utf-16", "utf-32")) or "json" in media
        if (start.startswith(_BOMS) or says_wide) and (encoding := json.detect_encoding(start)) != "utf-8":
            return [_Recoded(Content(about.within()), encoding)]
        if media.startswith("multipart/") and (boundary := self._type.get_boundary()):
            return [_Multipart(about, boundary.encode(errors="replace"))]
        text = start.lstrip(_SPACE)
        is_json = text[:1] in (b"{", b"[") and ("json" in media or looks_like_json(text[:_OVERLAP]))
        if is_json or (not text and len(start) >= _OVERLAP):
            return [_Json(about)]
        readers: list[Reader] = [_Value(about), _Lines(about.place)]
        if "urlencoded" in media and describe.is_text(start):
            return [Form(about.place), *readers]
        return [_Table(about.place), *readers] if re.search("csv|tab-separated", media) else readers


class Compressed:
    """One that was not `declared` is a file that only starts like gzip, and is read as far as it can be."""

    def __init__(self, inner: Reader, *, declared: bool) -> None:
        self._inner = inner
        self._declared = declared
        self._inflater: codings.Inflater | None = codings.Inflater()

    def feed(self, data: bytes, last: bool) -> Iterator[Piece]:
        if self._inflater:
            self._inflater.feed(data)
        while some := self._some():
            yield from self._inner.feed(some, False)
        if last:
            yield from self._inner.feed(b"", True)

    def _some(self) -> bytes:
        try:
            return self._inflater.some() if self._inflater else b""
        except Refused:
            if self._declared:
                raise
            self._inflater = None
            return b""


class _Recoded:
    def __init__(self, inner: Reader, encoding: str) -> None:
        self._inner = inner
        self._decoder = codecs.getincrementaldecoder(encoding)("replace")

    def feed(self, data: bytes, last: bool) -> Iterator[Piece]:
        return self._inner.feed(self._decoder.decode(data, last).encode(), last)


class _RecordParser:
    """The base of the parsers whose records end with a separator. An unfinished record is buffered."""

    _separator = b"\n"

    def __init__(self, place: str) -> None:
        self._place = place
        self._rest = bytearray()

    def _take(self, data: bytes, last: bool) -> bytes:
        rest, at = self._rest, data.rfind(self._separator) + 1
        cut = len(rest) + len(data) if last else at and len(rest) + at
        rest += data
        if len(rest) - cut > _LONGEST:
            taken = bytes(rest)
            # A form's field keeps its name.
            del rest[max(rest.find(b"=", cut, cut + _OVERLAP) + 1, cut) : -_OVERLAP]
        else:
            taken = bytes(rest[:cut])
        del rest[:cut]
        return taken


class _Lines(_RecordParser):
    _lines = 0

    def feed(self, data: bytes, last: bool) -> Iterator[Piece]:
        if text := self._take(data, last):
            yield f"what follows line {self._lines} of {self._place}" if self._lines else self._place, text
            self._lines += text.count(b"\n")


class _Value:
    """Content of one short line is the value of the field that names it."""

    def __init__(self, about: About) -> None:
        self._about = about
        self._start = b""

    def feed(self, data: bytes, last: bool) -> Iterator[Piece]:
        self._start += data[: _OVERLAP - len(self._start)]
        text = self._start.decode(errors="replace").strip()
        if last and self._about.name and len(self._start) < _OVERLAP and "\n" not in text:
            # A request with no body sets nothing, unlike an empty part of a form.
            fields = [from_text(self._about.name, text.strip('"'))] if text or self._about.nesting else []
            yield from ((self._about.place, document) for document in as_json(fields))


class Form(_RecordParser):
    _separator = b"&"

    def feed(self, data: bytes, last: bool) -> Iterator[Piece]:
        text = self._take(data, last).decode(errors="replace")
        # A word with no `=` is a flag, or the end of a long value.
        pairs = parse_qsl("&".join(pair for pair in text.split("&") if "=" in pair), keep_blank_values=True)
        if pairs:
            yield self._place, b"\n".join(as_json(from_text(*pair) for pair in pairs))


class _Table(_RecordParser):
    """CSV, whose first line names the fields."""

    _names: list[str] | None = None
    _delimiter = ","
    # The lines of a row that has a line break inside quotes.
    _open = b""

    def feed(self, data: bytes, last: bool) -> Iterator[Piece]:
        text = self._open + self._take(data, last)
        self._open = text if text.count(b'"') % 2 and not last and len(text) < _LONGEST else b""
        if self._open or not text:
            return
        lines = text.decode(errors="replace").splitlines(keepends=True)
        if self._names is None:
            self._delimiter = max(",;\t|", key=lines[0].count)
        rows, cells = csv.reader(lines, delimiter=self._delimiter), {}
        with contextlib.suppress(csv.Error):
            self._names = self._names or next(rows)
            for row in rows:
                cells.update(dict.fromkeys(zip(self._names, row, strict=False)))
        yield self._place, b"\n".join(as_json(from_text(*cell) for cell in cells))


class _Json:
    """Cuts after a document or an element of an array, and puts the brackets that are open there around each piece."""

    def __init__(self, about: About) -> None:
        self._about = about
        self._unread = bytearray()
        # How far it has been read, and how far an unfinished string has, so that a long one is read once.
        self._at = self._inside = 0
        # Each open bracket, after its key if it has one. `_reopened` is what was open at the last cut.
        self._open: list[bytes] = []
        self._reopened = self._key = b""

    def feed(self, data: bytes, last: bool) -> Iterator[Piece]:
        unread = self._unread
        unread += data
        cut, brackets = (len(unread), []) if last else self._scan()
        if cut:
            closing = b"".join(_CLOSING[each[-1:]] for each in reversed(brackets))
            piece = self._reopened + bytes(unread[:cut]).strip(_SPACE + b",") + closing
            del unread[:cut]
            self._at, self._inside = self._at - cut, self._inside and self._inside - cut
            self._reopened = b"".join(brackets)
            yield self._about.place, piece
        if len(unread) > self._about.limit or len(self._open) > _OVERLAP:
            limits = f"larger than {self._about.limit} bytes, or nested more than {_OVERLAP} deep"
            raise Refused(Code.TOO_LARGE, f"a JSON value that is {limits}, cannot be checked for masks")

    def _scan(self) -> tuple[int, list[bytes]]:
        """The last place to cut at, if there is one, and the brackets that are open there."""
        unread, brackets, found = self._unread, self._open, (0, list[bytes]())
        if self._inside:
            self._inside = _end_of_string(unread, self._inside)
            if unread[self._inside : self._inside + 1] != b'"':
                return found
            self._inside = 0
        while len(brackets) <= _OVERLAP and (run := _TO_BRACKET.match(unread, self._at)):
            self._key, self._at = bytes(run[1] or self._key), run.end()
            if run.end(2) - found[0] > _LONGEST:
                found = run.end(2), brackets.copy()
            sign = bytes(unread[self._at : self._at + 1])
            if sign in (b"", b'"'):
                self._inside = _end_of_string(unread, self._at + 1) if sign else 0
                break
            self._at += 1
            if sign in _CLOSING:
                brackets.append(self._key + b":" + sign if brackets and brackets[-1].endswith(b"{") else sign)
                continue
            del brackets[-1:]
            # What names a `value` may come after it.
            in_pair = any(each.startswith(b'"value"') for each in brackets)
            if not brackets or (brackets[-1].endswith(b"[") and not in_pair):
                found = self._at, brackets.copy()
        return found


def _end_of_string(text: bytearray, at: int) -> int:
    return found.end() if (found := _INSIDE_STRING.match(text, at)) else at


class _Multipart:
    def __init__(self, about: About, boundary: bytes) -> None:
        self._about = about
        self._delimiter = b"\n--" + boundary
        self._unread = b"\n"
        # None while a part's headers are being read. What comes before the first part is text.
        self._part: Reader | None = _Lines(about.place)

    def feed(self, data: bytes, last: bool) -> Iterator[Piece]:
        *ended, self._unread = (self._unread + data).split(self._delimiter)
        for content in ended:
            yield from self._read(content.removesuffix(b"\r"), True)
            self._part = None
        # Its end may be the start of a delimiter.
        cut = len(self._unread) if last else max(len(self._unread) - len(self._delimiter), 0)
        if last or self._part or re.search(rb"\n\r?\n", self._unread[:cut]):
            content, self._unread = self._unread[:cut], self._unread[cut:]
            yield from self._read(content, last)
        elif cut > _LONGEST_HEAD:
            raise Refused(Code.TOO_LARGE, f"the headers of a part are larger than {_LONGEST_HEAD >> 10} KB")

    def _read(self, content: bytes, last: bool) -> Iterator[Piece]:
        if self._part is None:
            head, *rest = re.split(rb"\n\r?\n", content, maxsplit=1)
            self._part, content = self._reader(head.partition(b"\n")[2]), b"".join(rest)
        return self._part.feed(content, last)

    def _reader(self, head: bytes) -> Reader:
        headers = BytesHeaderParser().parsebytes(head)
        name = collapse_rfc2231_value(headers.get_param("name", "", "content-disposition"))
        file = headers.get_filename("")
        media = "text/csv" if file.lower().endswith((".csv", ".tsv")) else str(headers.get("content-type", ""))
        place = f"the part {name[:80]}" if name and file else self._about.place
        return Content(self._about.within(place=place, content_type=media, name="" if file else name))
