"""Tells the parts of a command line that a shell only passes on from those that it would run.

A mask may hide the former. What cannot be followed counts as the latter.
"""

import posixpath
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from protocols.contract import Syntax
from protocols.shell.command_line import names
from protocols.shell.scripts import SHELLS, script_language, wrapped
from protocols.transport.pacing import checkpoint

Span = tuple[int, int]

_MAX_DEPTH = 24
# A script counts for several levels, since each one is read anew.
_SCRIPT_DEPTH = 4
_TOKEN = re.compile(
    r"(?P<gap>(?:[ \t]|\\\n)++)|(?P<comment>#[^\n]*+)|(?P<redirect>[\d&]?(?:<<<|<<-?|>>|>\||[<>]&?))"
    r"|(?P<pipe>\|(?!\|)&?)|(?P<end>\|\||[;&()\n])"
)
_EXPANSION = r"(?P<opens>\$\()|`(?P<old>(?:[^`\\]|\\.)*+)`?"
_IN_WORD = re.compile(
    rf"{_EXPANSION}|'(?P<literal>[^']*+)'?|\$'(?P<escaped>(?:[^'\\]|\\.)*+)'?|(?P<quote>\")|\\\n|\\(?P<one>.)"
    r"|(?P<bare>\$\{[^}$`'\"]*+\}|\$\[[^\]$`'\"]*+\]|[^ \t\n;|&()<>`'\"\\$]++|[$\\])",
    re.DOTALL,
)
_IN_QUOTES = re.compile(rf"{_EXPANSION}|(?P<quote>\")|\\\n|\\(?P<one>[\\\"$`])|(?P<bare>[^\"\\$`]++|[$\\])", re.DOTALL)
_ASSIGNS = re.compile(r"([^/=$]++)=")
_VARIABLE = re.compile(r"\$\{?(\w++)")
_PRINTS = ("echo", "printf")
_INTERPRETERS = r"python[\d.]*|perl|ruby|node|php"
# Programs, the option with which they take a text to run, and its syntax. Other languages quote much as MySQL does.
_OPTIONS: tuple[tuple[str, str, Syntax], ...] = (
    ("|".join(map(re.escape, SHELLS)), r"-[a-z]*c[a-z]*\Z", "shell"),
    ("su|runuser|sg|script|flock", r"-[a-z]?c|--command=?", "shell"),
    ("env", "-S|--split-string=?", "shell"),
    ("psql", "-[AXaeqtx]*c|--command=?", "postgres"),
    ("mysql|mariadb", "-[BNEstv]*e|--execute=?", "mysql"),
    (_INTERPRETERS, "-[lnpuw]*[cer]|--eval=?", "mysql"),
)
_RUNNERS = [(re.compile(programs), re.compile(option), syntax) for programs, option, syntax in _OPTIONS]
# These run their operands as one command line.
_JOINS = names("eval ssh watch trap alias tmux parallel")
_INTERPRETS = re.compile(rf"(?:\A|[ /])(?:{_INTERPRETERS})(?: -\w*)*\Z")
_SCHEDULES = re.compile(r"(?:sudo )?(?:at|batch|crontab|xargs)\b")


@dataclass
class Passage:
    """A pipeline, or a text that one gives to another language. It takes no meaning from the text around it."""

    text: str
    # Where each character is in the command line, or -1 if it stands for a substitution.
    places: Sequence[int]
    syntax: Syntax = "shell"
    # For a pipeline, the spans of each argument that is not run.
    inert: list[list[Span]] = field(default_factory=list)


@dataclass
class _Word:
    """One word, or the body of a here-document."""

    # What the program gets, and where each of those characters is in the text.
    value: str = ""
    indices: list[int] = field(default_factory=list)
    # The word as it is written, less its substitutions and the quotes that show where it ends.
    spans: list[Span] = field(default_factory=list)


@dataclass
class _Pipeline:
    """The words of each command, and the texts that are its input."""

    start: int
    end: int = 0
    commands: list[list[_Word]] = field(default_factory=lambda: [[]])
    inputs: list[_Word] = field(default_factory=list)
    comments: list[Span] = field(default_factory=list)


class _TooDeep(Exception):
    """The command line is nested beyond `_MAX_DEPTH`."""


def passages(line: str) -> list[Passage]:
    try:
        return _Parser(line, range(len(line)), 0).passages()
    except _TooDeep:
        return [Passage(line, range(len(line)))]


def is_unfinished(line: str) -> bool:
    """Whether the lines that follow would be inside one of its quotes, substitutions or here-documents."""
    parser = _Parser(line, range(len(line)), 0)
    try:
        parser.read(0, nested=False)
    except _TooDeep:
        return False
    return parser.unfinished or line.rstrip("\n ").endswith(("\\", "|"))


class _Parser:
    """Reads one text in the shell's language."""

    def __init__(self, text: str, places: Sequence[int], depth: int) -> None:
        self._text, self._places, self._depth = text, places, depth
        self._pipelines: list[_Pipeline] = []
        self._nested: list[Passage] = []
        self.unfinished = False

    def passages(self) -> list[Passage]:
        self.read(0, nested=False)
        commands = [words for pipeline in self._pipelines for words in pipeline.commands]
        run = (word for words in commands for word in (*_programs(words), *(each for _, each, _ in _scripts(words))))
        variables = {name for word in run if word.value.startswith("$") for name in _VARIABLE.findall(word.value)[:1]}
        return [self._passage(pipeline, variables) for pipeline in self._pipelines] + self._nested

    def read(self, position: int, *, nested: bool) -> int:
        """Reads commands, up to the bracket that closes a substitution if they are `nested`."""
        self._depth += 1
        if self._depth > _MAX_DEPTH:
            raise _TooDeep
        text, pipeline, redirect = self._text, _Pipeline(position), ""
        documents: list[tuple[_Pipeline, _Word, str]] = []
        # `<<` shifts inside `((`, and `)` ends a pattern inside `case`.
        brackets, cases, arithmetic = 0, 0, nested and text.startswith("(", position)
        while position < len(text):
            checkpoint()
            if not (token := _TOKEN.match(text, position)):
                word, position = self._word(position, len(text), _IN_WORD)
                if redirect == "<<<":
                    pipeline.inputs.append(word)
                elif redirect.startswith("<<") and not arithmetic:
                    documents.append((pipeline, word, redirect))
                elif not redirect:
                    cases += 0 if pipeline.commands[-1] else (word.value == "case") - (word.value == "esac")
                    pipeline.commands[-1].append(word)
                redirect = ""
                continue
            position, mark = token.end(), token[0]
            if token["comment"]:
                pipeline.comments.append((token.start() + 1, position))
            elif token["redirect"]:
                redirect = mark.lstrip("&0123456789")
            elif token["pipe"]:
                pipeline.commands.append([])
            elif token["end"] and (mark != "\n" or pipeline.commands[-1] or documents or not pipeline.commands[0]):
                pipeline.end, redirect = token.start(), ""
                self._pipelines.append(pipeline)
                if mark == ")" and not brackets and nested and not cases:
                    self._depth -= 1
                    return position
                brackets = max(0, brackets + (mark == "(") - (mark == ")"))
                arithmetic = text.startswith("((", position - 1) or (arithmetic and brackets > 0)
                while mark == "\n" and documents:
                    position = self._document(position, *documents.pop(0))
                pipeline = _Pipeline(position)
        pipeline.end = position
        self._pipelines.append(pipeline)
        self.unfinished |= nested or bool(documents)
        self._depth -= 1
        return position

    def _word(self, position: int, limit: int, outside: re.Pattern[str]) -> tuple[_Word, int]:
        word, start, pattern, parts = _Word(), position, outside, []
        while position < limit and (part := pattern.match(self._text, position, limit)):
            position, kind = part.end(), part.lastgroup
            if kind in ("opens", "old"):
                word.spans.append((start, part.start()))
                if kind == "old":
                    self._run(_Word(part["old"], list(range(*part.span("old")))), "shell")
                start = position = self.read(position, nested=True) if kind == "opens" else position
                parts.append("$")
                word.indices.append(-1)
            elif kind == "quote" and outside is _IN_WORD:
                pattern = _IN_WORD if pattern is _IN_QUOTES else _IN_QUOTES
                word.spans.append((start, part.start()))
                start = position
            elif kind:
                if kind in ("literal", "escaped"):
                    word.spans += [(start, part.start()), part.span(kind)]
                    start = position
                parts.append(part[kind].replace("\\n", " \n") if kind == "escaped" else part[kind])
                word.indices += range(*part.span(kind))
                self.unfinished |= kind in ("literal", "escaped") and part.end(kind) == position
        self.unfinished |= pattern is not outside
        word.value = "".join(parts)
        word.spans.append((start, position))
        return word, position

    def _document(self, start: int, pipeline: _Pipeline, delimiter: _Word, redirect: str) -> int:
        text, tabs = self._text, "\t*" * redirect.endswith("-")
        last = re.compile(rf"^{tabs}{re.escape(delimiter.value)}$", re.MULTILINE).search(text, start)
        end, after = last.span() if last else (len(text), len(text))
        self.unfinished |= not last
        if delimiter.spans[-1][1] - delimiter.spans[0][0] == len(delimiter.value):
            body, reached = self._word(start, end, _IN_QUOTES)
        else:
            body, reached = _Word(text[start:end], list(range(start, end)), [(start, end)]), end
        pipeline.inputs.append(body)
        pipeline.end = end
        return max(after, reached)

    def _run(self, word: _Word, syntax: Syntax) -> None:
        places = [self._places[index] if index >= 0 else -1 for index in word.indices]
        if syntax == "shell":
            self._nested += _Parser(word.value, places, self._depth + _SCRIPT_DEPTH).passages()
        else:
            self._nested.append(Passage(word.value, places, syntax))

    def _passage(self, pipeline: _Pipeline, variables: set[str]) -> Passage:
        """The value of one of `variables` is run somewhere in the text."""
        inert = [[span] for span in pipeline.comments]
        is_fed = pipeline.inputs or len(pipeline.commands) > 1
        readers = [_reader(words) for words in pipeline.commands] if is_fed else []
        for number, words in enumerate(pipeline.commands):
            checkpoint()
            programs, scripts = _programs(words), _scripts(words)
            code = set(map(id, (*programs, *(word for given, _, _ in scripts for word in given))))
            code.update(id(word) for word in words if (name := _ASSIGNS.match(word.value)) and name[1] in variables)
            for _, word, syntax in scripts:
                self._run(word, syntax)
            passed = [word for word in words if id(word) not in code]
            if programs and programs[-1].value in _PRINTS:
                printed = _joined([word for word in passed if word.spans > programs[-1].spans])
                passed = [word for word in passed if word.spans < programs[-1].spans]
                if reader := next(filter(None, readers[number + 1 : number + _MAX_DEPTH]), None):
                    self._run(printed, reader)
                else:
                    passed.append(printed)
            inert += [word.spans for word in passed]
        reader = next(filter(None, readers), None)
        for word in pipeline.inputs:
            if reader:
                self._run(word, reader)
            else:
                inert.append(word.spans)
        start, end = pipeline.start, pipeline.end
        inert = [[(first - start, last - start) for first, last in spans] for spans in inert if spans]
        return Passage(self._text[start:end], self._places[start:end], inert=sorted(inert))


def _joined(words: list[_Word]) -> _Word:
    """Words as one text, with the spaces between them."""
    indices = [index for word in words for index in (*word.indices, -1)][:-1]
    spans = [span for word in words for span in word.spans]
    spans += [(end, end + 1) for one, other in pairwise(words) if (end := one.spans[-1][1]) + 1 == other.spans[0][0]]
    return _Word(" ".join(word.value for word in words), indices, sorted(spans))


def _programs(words: list[_Word]) -> list[_Word]:
    """The word that names a command's program, and those of the programs that it is wrapped in."""
    found = [word for before, word in pairwise(words) if before.value in ("-exec", "-execdir", "--")][:1]
    found = [word for word in found if "=" not in word.value and not word.value.startswith("-")]
    chain: list[_Word] = []
    while len(chain) < _MAX_DEPTH:
        checkpoint()
        start = next((at for at, word in enumerate(words) if not _ASSIGNS.match(word.value)), None)
        if start is None:
            break
        chain.append(words[start])
        inner = wrapped([word.value for word in words[start:]])
        words = words[len(words) - len(inner) :]
    return found + chain


def _scripts(words: list[_Word]) -> list[tuple[list[_Word], _Word, Syntax]]:
    """Each text that a program is given to run: the words that make it up, the text, and its syntax."""
    scripts: list[tuple[list[_Word], _Word, Syntax]] = []
    programs = set(map(id, _programs(words)))
    runner: tuple[re.Pattern[str], Syntax] | None = None
    is_next = False
    for at, word in enumerate(words):
        name, is_program = posixpath.basename(word.value), id(word) in programs
        if runner and is_next and not word.value.startswith("-"):
            scripts.append(([word], word, runner[1]))
            is_next = False
        elif runner and (option := runner[0].match(word.value)):
            if not (is_next := option.end() == len(word.value)):
                scripts.append(([word], _Word(word.value[option.end() :], word.indices[option.end() :]), runner[1]))
        elif name in _JOINS and (is_program or words[0].value == "sshpass"):
            return [*scripts, (words[at + 1 :], _joined(words[at + 1 :]), "shell")]
        # An option's value may be a program's name too, as in `docker run --name mysql -e`.
        elif is_program or not words[at - 1].value.startswith("-"):
            runner = next(((option, syntax) for known, option, syntax in _RUNNERS if known.fullmatch(name)), runner)
    return scripts


def _reader(words: list[_Word]) -> Syntax | None:
    """The syntax in which a command runs its input, if it does."""
    line = shlex.join(word.value for word in words)
    if language := script_language(line):
        return "shell" if language == "shell" else "mysql" if re.search("mysql|mariadb", line) else "postgres"
    return "mysql" if _INTERPRETS.search(line) else "shell" if _SCHEDULES.match(line) else None
