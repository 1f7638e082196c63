"""Tells from a command line whether a shell or an SQL client will read a script from its standard input.

Any other input may be a password, so whatever is in doubt is no script.
"""

import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from protocols.contract import Language
from protocols.shell.command_line import ASSIGNMENT, STDIN, names, simple_commands

# What a command does with its input: runs it, passes it to its output, leaves it unread, or anything else.
_Use = Language | Literal["passes", "leaves", "unknown"]

_MAX_DEPTH = 8
SHELLS = names("sh bash rbash dash ash zsh ksh mksh csh tcsh fish $SHELL ${SHELL} $0")
_KEYWORDS = names("{ ! if then else elif do")
_LEAVE = names(
    "cd pushd mkdir mktemp umask ulimit set unset shopt test [ [[ rm cp mv ln ls export chmod chown touch true false :"
    " sleep trap echo printf date hostname uname id whoami pwd uptime which type . source exit } fi"
)
# How many operands each takes before those that are files to read.
_PASS = {"cat": 0, "envsubst": 0, "dos2unix": 0, "pv": 0, "sed": 1, "grep": 1, "tr": 2, "tee": 99}
# Inside double quotes, where it is a part of a word.
_READING_SUBSTITUTION = re.compile(r"(?:\$\(|`)\s*(?:(?:cat|head)(?:\s+[-\d]\S*?)*\s*[)`|]|read\b|[^)`]*/dev/stdin)")


@dataclass(frozen=True)
class _Syntax:
    """The options that take a value: the short ones as letters, and the long ones by name."""

    short: str = ""
    long: str = ""
    # These take a value only in the same word.
    optional: str = ""

    def split(self, words: list[str], *, mixed: bool = False) -> tuple[list[tuple[str, str]], list[str]]:
        """Options with their values, and operands. Unless they are `mixed`, the options end at the first operand."""
        options, operands, rest = [], [], iter(words)
        for word in rest:
            if word == "--":
                break
            if word.startswith("--"):
                name, equals, value = word[2:].partition("=")
                options.append((name, next(rest, "") if not equals and name in self.long.split() else value))
            elif word.startswith("-"):
                options += self._letters(word[1:], rest)
            else:
                operands.append(word)
                if not mixed:
                    break
        return options, [*operands, *rest]

    def _letters(self, letters: str, rest: Iterator[str]) -> Iterator[tuple[str, str]]:
        for at, letter in enumerate(letters, 1):
            if letter in self.short + self.optional:
                yield letter, letters[at:] or ("" if letter in self.optional else next(rest, ""))
                return
            yield letter, ""


# Programs that run the rest of their words, after so many operands of their own.
_WRAPPERS = dict.fromkeys(names("command nohup setsid busybox eatmydata"), (_Syntax(), 0)) | {
    "exec": (_Syntax("a"), 0),
    "env": (_Syntax("uC", "unset chdir"), 0),
    "time": (_Syntax("fo", "format output"), 0),
    "nice": (_Syntax("n", "adjustment"), 0),
    "ionice": (_Syntax("cn", "class classdata"), 0),
    "stdbuf": (_Syntax("ioe"), 0),
    "nsenter": (_Syntax("tSG", "target"), 0),
    "timeout": (_Syntax("sk", "signal kill-after"), 1),
    "flock": (_Syntax("wE", "timeout wait"), 1),
    "chroot": (_Syntax("", "userspec groups"), 1),
    "gosu": (_Syntax(), 1),
    "su-exec": (_Syntax(), 1),
}
_SUDO = _Syntax("ugpCDRTUhrt", "user group prompt chdir chroot host role type close-from command-timeout")
_SU = _Syntax("cgGsuw", "command group supp-group shell user whitelist-environment")
_SHELL = _Syntax("oO", "rcfile init-file")
_SSH = _Syntax("BbcDEeFIiJLlmOopQRSWw")
_CONTAINERS = names("docker podman nerdctl docker-compose podman-compose")
_ENGINE = _Syntax("Hcfpl", "host context config file project-name project-directory profile env-file log-level")
_CONTAINER = _Syntax(
    "euwvplmh",
    "env env-file user workdir index volume volumes-from mount name network net publish label memory cpus hostname"
    " platform pull entrypoint add-host link cap-add cap-drop security-opt tmpfs device pid detach-keys",
)
_PSQL = _Syntax(
    "cdfvLoFPRThpU",
    "command dbname file set variable log-file output field-separator pset record-separator table-attr host port"
    " username",
)
_MYSQL = _Syntax("eDhPSu", "execute database host port socket user", optional="p")
_SQLITE_VALUES = names("cmd init separator newline nullvalue vfs mmap maxsize")


def script_language(line: str) -> Language | None:
    use = _of_line(line, 0)
    return use if use == "shell" or use == "sql" else None


def wrapped(words: list[str]) -> list[str]:
    """The command that a keyword, or a program such as `sudo` or `env`, would run."""
    name, rest = posixpath.basename(words[0]), words[1:]
    if name in _WRAPPERS:
        syntax, own = _WRAPPERS[name]
        return syntax.split(rest)[1][own:]
    if name in ("sudo", "doas"):
        return _SUDO.split(rest)[1]
    return rest if name in _KEYWORDS or name in ("while", "until", "eval", "coproc", "builtin") else []


def _of_line(line: str, depth: int) -> _Use:
    """The first command that may read the input decides."""
    passing = False
    for command in simple_commands(line):
        if passing and not command.piped:
            return "unknown"
        if passing or not command.fed:
            use = _of_words(command.words, depth + 1)
            if use not in ("passes", "leaves"):
                return use
            if passing and use == "leaves":
                return "unknown"
            passing = use == "passes"
    return "passes" if passing else "leaves"


def _of_words(words: list[str], depth: int) -> _Use:
    if depth > _MAX_DEPTH or any(map(_READING_SUBSTITUTION.search, words)):
        return "unknown"
    start = next((at for at, word in enumerate(words) if not (word in _KEYWORDS or ASSIGNMENT.match(word))), None)
    if start is None:
        return "leaves"
    name, rest = posixpath.basename(words[start]), words[start + 1 :]
    if name in _WRAPPERS:
        syntax, own = _WRAPPERS[name]
        inner = syntax.split(rest)[1][own:]
        return _of_words(inner, depth + 1) if inner or name not in ("chroot", "nsenter") else "shell"
    if name in ("sudo", "doas"):
        return _of_sudo(rest, depth)
    if name == "runuser":
        return _of_su(rest, depth)
    if name in SHELLS:
        return _of_shell(rest, depth)
    if name in _CONTAINERS:
        return _of_container(rest, depth, composed="compose" in name)
    if name in ("kubectl", "oc", "lxc", "incus") and "--" in rest and {"exec", "run"} & set(rest[: rest.index("--")]):
        return _of_words(rest[rest.index("--") + 1 :], depth + 1)
    if name == "ssh" and (operands := _SSH.split(rest)[1]):
        remote = _SSH.split(operands[1:])[1]
        return _of_line(" ".join(remote), depth + 1) if remote else "shell"
    if name in (".", "source") and rest and rest[0] in STDIN:
        return "shell"
    if name in _PASS:
        files = [word for word in rest if not word.startswith("-")][_PASS[name] :]
        return "passes" if not files or "-" in rest or set(files) & set(STDIN) else "leaves"
    if name in _LEAVE:
        return "unknown" if set(rest) & set(STDIN) else "leaves"
    return "sql" if _reads_sql(name, rest) else "unknown"


def _of_sudo(words: list[str], depth: int) -> _Use:
    options, inner = _SUDO.split(words)
    given = dict(options)
    # sudo takes any start of a long option that is not ambiguous.
    if "S" in given or any(name.startswith("st") for name in given):
        return "unknown"
    if not inner:
        return "shell" if given.keys() & {"i", "s", "login", "shell"} else "leaves"
    # su asks everyone but root for a password, and with no terminal reads it from its input.
    if posixpath.basename(inner[0]) == "su" and given.get("u", given.get("user", "root")) == "root":
        return _of_su(inner[1:], depth)
    return _of_words(inner, depth + 1)


def _of_su(words: list[str], depth: int) -> _Use:
    options, operands = _SU.split(words, mixed=True)
    given = dict(options)
    if given.keys() & {"u", "user"}:
        return _of_words(operands, depth + 1)
    if line := given.get("c", given.get("command")):
        return _of_line(line, depth + 1)
    return _of_shell(operands[1:], depth)


def _of_shell(words: list[str], depth: int) -> _Use:
    options, operands = _SHELL.split([re.sub(r"^\+(?=[A-Za-z]+$)", "-", word) for word in words])
    given = dict(options)
    if "c" in given:
        return _of_line(operands[0], depth + 1) if operands else "unknown"
    if given.keys() & {"command", "version", "help"}:
        return "unknown"
    return "shell" if "s" in given or not operands or operands[0] in STDIN else "unknown"


def _of_container(words: list[str], depth: int, *, composed: bool) -> _Use:
    rest = _ENGINE.split(words)[1]
    if rest[:1] in (["compose"], ["container"]):
        composed, rest = rest[0] == "compose", _ENGINE.split(rest[1:])[1]
    if rest[:1] not in (["exec"], ["run"]):
        return "unknown"
    options, operands = _CONTAINER.split(rest[1:])
    given = dict(options)
    if not (composed or given.keys() & {"i", "interactive"}):
        return "leaves"
    inner = [given["entrypoint"], *operands[1:]] if "entrypoint" in given else operands[1:]
    return _of_words(inner, depth + 1) if inner else "unknown"


def _reads_sql(name: str, words: list[str]) -> bool:
    """With no terminal, a client that is told to ask for a password reads it from its input."""
    if name == "psql":
        options = _PSQL.split(words, mixed=True)[0]
        if dict(options).keys() & {"W", "password", "l", "list"}:
            return False
        sources = [(option, value) for option, value in options if option in ("c", "command", "f", "file")]
        return not sources or any(option[0] == "f" and value in ("-", *STDIN) for option, value in sources)
    if name in ("mysql", "mariadb"):
        options = _MYSQL.split(words, mixed=True)[0]
        return not any(o in ("e", "execute") or (o in ("p", "password") and not value) for o, value in options)
    if name in ("sqlite3", "sqlite", "duckdb"):
        values = sum(word.startswith("-") and word.lstrip("-") in _SQLITE_VALUES for word in words)
        return sum(not word.startswith("-") for word in words) - values <= 1 and not {"-c", "-s", "-f"} & set(words)
    return False
