"""Splits a shell's command line into simple commands, as far as that can be done without running it."""

import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

STDIN = ("/dev/stdin", "/dev/fd/0", "/proc/self/fd/0")
ASSIGNMENT = re.compile(r"\w+=")
_MOST_READ = 16 * 1024
_QUOTED = r"""\\(.)|'([^']*+)'|"((?:[^"\\]|\\.)*+)\""""
_TOKEN = re.compile(
    rf"""(?P<redirect>[\d&]?(?:<<<|<<-?|>>|>\||[<>]&?))|(?P<end>&&|\|\||[;|&()`\n])"""
    rf"""|(?P<word>(?:[^\s;|&()<>`'"\\]++|{_QUOTED})++)""",
    re.DOTALL,
)
_PART = re.compile(_QUOTED, re.DOTALL)


@dataclass
class SimpleCommand:
    """One program with its arguments, and what its redirections do."""

    words: list[str] = field(default_factory=list)
    # It is `fed` if its input is a file, a here-document or a pipe. It `truncates` if `>` sends its output to a file.
    fed: bool = False
    piped: bool = False
    truncates: bool = False

    @property
    def name(self) -> str:
        return posixpath.basename(self.words[0]) if self.words else ""

    @property
    def operands(self) -> list[str]:
        return [word for word in self.words[1:] if not (word.startswith("-") or word.isdigit())]


def names(text: str) -> frozenset[str]:
    return frozenset(text.split())


def simple_commands(line: str, *, fed: bool = False, piped: bool = False) -> Iterator[SimpleCommand]:
    """`fed` and `piped` are those of the shell that is given the line."""
    command, redirect = SimpleCommand(fed=fed, piped=piped), ""
    for token in _TOKEN.finditer(line[:_MOST_READ] + "\n"):
        if token["redirect"]:
            redirect = token["redirect"]
        elif token["word"]:
            word = _PART.sub(_unquoted, token["word"])
            if not redirect:
                command.words.append(word)
            command.fed |= "<" in redirect and word not in STDIN
            command.truncates |= redirect in (">", "1>", ">|", "&>") and word != "/dev/null"
            redirect = ""
        elif command.words or command.truncates or token["end"] == "|":
            yield command
            command = SimpleCommand(fed=fed or token["end"] == "|", piped=token["end"] == "|")


def _unquoted(part: re.Match[str]) -> str:
    return part[1] or part[2] or re.sub(r'\\([\\"$`])', r"\1", part[3] or "")
