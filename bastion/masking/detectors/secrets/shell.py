"""The words of a command line as it is shown: typed, without its quotes in `ps`, or inside another string."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from bastion.masking.detectors.contract import Span
from bastion.masking.detectors.secrets.places import last_line
from bastion.masking.labels.placeholders import is_placeholder

# Spaces, or what stands between two items of a list of arguments.
_BETWEEN = re.compile(rb"\\?[\"'], ?(?=\\?[\"'])|\\?\" (?=\\?\"[^ ])|[ \t]*+")
_AFTER_QUOTE = rb"(?=[\"'\\]{0,6}(?:[\s;|&)`,\]}<>]|\\n|\Z))"
# The first two are how a quote is written inside single quotes.
_QUOTED = re.compile(
    rb"""('"'"'|'\\''|\\\\\\"|\\"|\\')(.*?)\1%(end)b|(")((?:\\.|[^\\])*?)"%(end)b|\$?(')((?:'\\''|'"'"'|.)*?)'%(end)b"""
    % {b"end": _AFTER_QUOTE}
)
_NEXT_ITEM = re.compile(rb"\\?[\"'](?:,| |\Z)")
_OPENED = re.compile(rb"[ \[]([\"'])(?:-\w|--[\w-]+=|pass:)\Z")
_CLOSING = re.compile(rb"[\"'](?:[\s;|&),\]}]|\Z)")
_BARE = {
    b"": re.compile(rb"(?:\\.|'[^']*'(?!\w)|\"[^\"]*\"(?!\w)|\S)*+"),
    b"'": re.compile(rb"(?:\\.|'(?![\s;|&),\]}]|\Z)|[^\s'])*+"),
    b'"': re.compile(rb"(?:\\[^n\"]|[^\s\"\\])*+"),
}
# What a shell would run is never masked, or a password could hide a command from the log and from an approver.
_SUBSTITUTION = re.compile(rb"\$\([^)]*\)|`[a-z/][^`]*`|\$\{?IFS")
_NEXT_COMMAND = re.compile(rb"(?:;|&&|\|\|?|>>?)(?:[a-z/.][a-z/._-]++(?:\Z|[$<>{;|&])|/)|;\Z")
_ENDS_COMMAND = re.compile(rb"\d?[<>]{1,3}(?:\s|[&/]|\Z)|(?:[;#\\]|&&?|\|\|?)(?:\s|\Z)")


@dataclass(frozen=True)
class Word:
    """One argument, without the quotes around it."""

    text: bytes
    start: int
    is_quoted: bool
    # The shell puts no variable into it.
    is_literal: bool

    @property
    def is_option(self) -> bool:
        return not self.is_quoted and re.fullmatch(rb"-\w|--?[a-z][a-z-]*(?:=.*)?", self.text) is not None

    def secret(self, start: int = 0, end: int | None = None) -> list[Span]:
        """This word or a part of it, unless it only stands for a secret."""
        part = self.text[start:end]
        is_word = self.is_literal and re.fullmatch(rb"\$[a-z]+", part)
        return [] if is_placeholder(part) and not is_word else [(self.start + start, self.start + start + len(part))]

    def secret_after(self, separator: bytes) -> list[Span]:
        return self.secret(self.text.index(separator) + len(separator)) if separator in self.text else []


def open_quote(before: bytes) -> bytes:
    """The quote of the string that the end of this text is in, if any."""
    line = last_line(before)
    if (line.count(b'"') - line.count(b'\\"')) % 2:
        return b'"'
    return b"'" if line.count(b"'") % 2 else b""


def words(before: bytes, rest: bytes) -> Iterator[Word]:
    """The arguments in `rest`, up to the end of their command."""
    outer, position = open_quote(before), 0
    while between := _BETWEEN.match(rest, position):
        position = between.end()
        if between[0].strip():
            if not outer and between[0].endswith(b'" '):
                position = between.start()
            outer = b""
        if position == len(rest) or _ENDS_COMMAND.match(rest, position):
            return
        if outer and rest.startswith(outer, position) and _CLOSING.match(rest, position):
            return
        if quoted := _QUOTED.match(rest, position):
            group = quoted.lastindex or 0
            start, end = quoted.span(group)
            position, expands = quoted.end(), quoted[group - 1] != b"'" or bool(outer)
        elif rest[position] in b"\"'" and rest.find(rest[position], position + 1) < 0:
            # The line was cut short inside the quotes.
            start, end, position, expands = position + 1, len(rest), len(rest), True
        else:
            start, end, expands = position, _bare_end(before, rest, position, outer), True
            position = end
        if expands and (run := _SUBSTITUTION.search(rest, start, end)) and run.start() > start:
            end = run.start()
        if start == end and not quoted:
            return
        yield Word(rest[start:end], start, quoted is not None, not expands)
        if not quoted and rest[position : position + 1].strip():
            return


def first_word(before: bytes, rest: bytes) -> Word | None:
    """The argument that `rest` begins or continues. `set -x` quotes an option together with its value: `'-pa b'`."""
    opened = _OPENED.search(before[-24:])
    if (
        opened
        and not rest[:1].isspace()
        and not _NEXT_ITEM.match(rest)
        and (word := next(words(b"", opened[1] + rest), None))
    ):
        return replace(word, start=0) if word.start else next(words(before, rest), None)
    return next(words(before, rest), None)


def _bare_end(before: bytes, rest: bytes, start: int, outer: bytes) -> int:
    bare = _BARE[outer].match(rest, start)
    end = bare.end() if bare else start
    if command := _NEXT_COMMAND.search(rest, start, end):
        return command.start()
    line = last_line(before)
    is_enclosed = {b")": line.count(b"(") > line.count(b")"), b"`": line.count(b"`") % 2}
    return end - 1 if end > start and is_enclosed.get(rest[end - 1 : end]) else end
