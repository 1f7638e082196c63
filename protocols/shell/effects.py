"""What a command line evidently does, judging by its words. Each answer is only a hint, backed by a later check."""

import posixpath
import re
from collections.abc import Iterator
from typing import Literal

from protocols.shell.command_line import ASSIGNMENT, STDIN, SimpleCommand, names, simple_commands

_MAX_DEPTH = 4
_WRAPPERS = names("sudo doas env exec nice ionice nohup setsid stdbuf time timeout busybox { ! if then else do")
_WRAPPERS_WITH_A_PATH = names("flock chroot")
_TAKE_A_VALUE = names("-u -g -p -C -D -U -h --user --group")
_SHELLS = names("sh bash dash ash zsh ksh fish su runuser")
_QUIET = names("cd mkdir umask set test [ [[ rm cp mv ln export chmod chown touch true : sleep trap } fi")
# How many operands each takes before those that are files to read.
_FILTERS = dict.fromkeys(names("cat gzip gunzip zcat bzip2 bunzip2 bzcat xz unxz xzcat zstd unzstd zstdcat"), 0)
_FILTERS |= dict.fromkeys(names("lz4 base64 sort uniq head tail pv envsubst dos2unix"), 0)
_FILTERS |= {"sed": 1, "awk": 1, "grep": 1, "jq": 1, "tr": 2}
_RESUMES = ("--abort", "--continue", "--skip", "--quit")
_TARS = ("tar", "bsdtar", "gtar")


def stores_input(line: str) -> Literal["at once", "later"] | None:
    """Whether it replaces files with its standard input. "later" is after something that may speak or read first."""
    quiet, reading, redirected = True, False, False
    for command in _commands(line):
        # After `exec > f`, all output goes there.
        redirected |= command.truncates and not command.words
        # What is left of `(cat) > f` or `{ cat; } > f` after the brackets has no words.
        goes_on = command.piped or command.name in ("", "}")
        reading = (reading and goes_on) or (not command.fed and _reads(command))
        if reading and (redirected or _stores(command)):
            return "at once" if quiet else "later"
        quiet = quiet and (reading or not command.words or command.name in _QUIET)
    return None


def starts_mosh(line: str) -> bool:
    return any(
        command.name == "mosh-server" and {"--help", "--version", "-h"}.isdisjoint(command.words[1:2])
        for command in _commands(line)
    )


def _commands(line: str, depth: int = 0, *, fed: bool = False, piped: bool = False) -> Iterator[SimpleCommand]:
    """The simple commands, without what only wraps them. Those of `sh -c` stand in its place."""
    for command in simple_commands(line, fed=fed, piped=piped):
        command.words = _unwrapped(command.words)
        if depth < _MAX_DEPTH and (script := _script(command.words)):
            yield from _commands(script, depth + 1, fed=command.fed, piped=command.piped)
        else:
            yield command


def _unwrapped(words: list[str]) -> list[str]:
    at, wrapped, path_is_next = 0, False, False
    while at < len(words):
        word = words[at]
        if posixpath.basename(word) in _WRAPPERS:
            wrapped = True
        elif posixpath.basename(word) in _WRAPPERS_WITH_A_PATH:
            wrapped, path_is_next = True, True
        elif path_is_next and not (word.startswith("-") or word.isdigit()):
            path_is_next = False
        elif wrapped and (word.startswith("-") or word[:1].isdigit()):
            at += word in _TAKE_A_VALUE
        elif not ASSIGNMENT.match(word):
            break
        at += 1
    return words[at:]


def _script(words: list[str]) -> str | None:
    """Returns the script that the words hand to a shell, even by way of something like `docker exec`."""
    start = next((at for at, word in enumerate(words) if posixpath.basename(word) in _SHELLS), len(words))
    pairs = zip(words[start:], words[start + 1 :], strict=False)
    return next((script for option, script in pairs if re.fullmatch("-[a-z]*c", option)), None)


def _reads(command: SimpleCommand) -> bool:
    name, words, operands = command.name, command.words, command.operands
    if any(word.rpartition("=")[2] in STDIN for word in words):
        return True
    if name == "grep" and (_has_flag(words, "r", "--recursive") or _has_flag(words, "R", "--dereference-recursive")):
        return "-" in words
    if name == "jq" and _has_flag(words, "n", "--null-input"):
        return "input" in " ".join(operands)
    if name in _FILTERS:
        return len(operands) <= _FILTERS[name] or "-" in words
    if name == "dd":
        return not any(word.startswith("if=") for word in words)
    if name in _TARS:
        return _extracts(words) and ("-" in words or "--file=-" in words or not _has_flag(words, "f", "--file"))
    if name == "patch":
        return len(operands) < 2 + ("-d" in words) and not _has_flag(words, "i", "--input")
    if name == "git":
        verb = next((at for at, word in enumerate(words) if word in ("apply", "am")), None)
        return verb is not None and all(word.startswith("-") and word not in _RESUMES for word in words[verb + 1 :])
    return name in ("tee", "sponge") or (name == "crontab" and "-" in words)


def _stores(command: SimpleCommand) -> bool:
    name, words = command.name, command.words
    if name in ("tee", "sponge"):
        return bool(command.operands) and not _has_flag(words, "a", "--append")
    if name in _TARS:
        return _extracts(words)
    if name == "git":
        return _reads(command)
    stores = name in ("patch", "crontab", "cp", "install") or (name == "dd" and any(w[:3] == "of=" for w in words))
    return stores or command.truncates


def _extracts(words: list[str]) -> bool:
    return _has_flag(words, "x", "--extract")


def _has_flag(words: list[str], letter: str, long: str) -> bool:
    # tar's first word may be letters with no dash.
    bare = [f"-{word}" for word in words[1:2] if posixpath.basename(words[0]) in _TARS]
    short = [word for word in (*bare, *words) if re.fullmatch("-[A-Za-z]+", word)]
    return any(letter in word for word in short) or any(word.partition("=")[0] == long for word in words)
