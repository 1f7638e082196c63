import codecs
import re
from collections import Counter
from collections.abc import Callable
from itertools import dropwhile

from bastion.gate.result_checks import Step
from bastion.gate.session_log import SessionLog
from bastion.gate.session_policy import SessionPolicy
from bastion.policy.model import MOST_ALERTS, Rule, unbroken
from protocols.shell.command_line import ASSIGNMENT, simple_commands
from protocols.shell.inert import is_unfinished
from protocols.sql.inert import likely_syntax
from protocols.transport.streams import CHUNK
from recordings.commands import MAX_COMMAND

WITHHELD = "[a line that may be a password is left out]\n"
CUT = "[the rest of the script is kept as a size]\n"
_LONGEST_LINE = 64 * 1024
_LONGEST_STATEMENT = 16 * 1024
# A shell reads its script a line at a time, so a command like these takes the next line for itself.
_TAKES_A_LINE = re.compile(r"read(?: |$)|sudo (?:-[ugp] \S* |-\S+ )*?(?:-[A-Za-z]*S|--stdin)")
# With no terminal, psql reads a new password and its repetition from the script.
_TAKES_TWO_LINES = re.compile(r"\s*\\password\b")
_MOST_TAKEN = 4
# These are starred in a database session too, whatever the policy detects.
_SQL_PASSWORD = re.compile(r"(?i)(\b(?:password|identified(?: +with +\w+)? +by)[ \t]+)'(?:[^'\n]|'')*+'")
# If a server wants a password and there is no terminal, psql takes the first line for it.
_STARTS_SQL = re.compile(
    r"(?i)\s*(?:$|--|/\*|[\\.#(]|(?:select|insert|update|delete|with|create|alter|drop|begin|set|do)\s*$)|.*(?:\S\s+\S|;)"
)


def _lines_taken(line: str) -> int:
    """An indented command is in a block, which the shell reads whole before it runs any of it."""
    if line[:1].isspace() or line.startswith("#") or not ("read" in line or "sudo" in line):
        return 0
    commands = (each.words for each in simple_commands(line[:1024]) if not each.fed)
    words = (("".join(word.split()) for word in dropwhile(ASSIGNMENT.match, each)) for each in commands)
    return min(sum(bool(_TAKES_A_LINE.match(" ".join(each))) for each in words), _MOST_TAKEN)


class ScriptRecorder:
    """A script on standard input, which is recorded masked and read by the rules that alert. It may be cut anywhere.

    Rules read the script as it was sent, and go on past the target's `record` limit. One thread at a time may use it.
    """

    def __init__(self, policy: SessionPolicy, log: SessionLog, step: Step, record: Callable[[str], None]) -> None:
        self._policy = policy
        self._log = log
        self._step, self._action, *_ = step
        self._record = record
        self._is_sql = step.action.script == "sql"
        self._room = policy.record_limit
        self._stream = policy.config.snapshot.redactor.stream(False)
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        # The line that has not ended yet as it was sent, and the same of the masked text.
        self._open = ""
        self._masked = b""
        # The lines of a shell's command that has not ended yet.
        self._by_commands, self._unfinished = not self._is_sql, ""
        # The lines of the command or statement that the rules have yet to read, and what an alert may say of them.
        self._command = self._quotable = ""
        self._alerts: Counter[str] = Counter()
        # What has been read and not yet reported: texts to record, and alerts with their rules' ids.
        self._texts: list[str] = []
        self._due: list[tuple[str, str]] = []
        self._first = True
        self._passwords_next = 0
        self._cut = self._ended = False

    @property
    def held(self) -> int:
        """About how many earlier bytes the next `read` may have to work on."""
        return len(self._open) + len(self._unfinished) + len(self._masked) + len(self._command)

    def read(self, data: bytes, last: bool) -> Callable[[], None]:
        """Does the costly part, which needs no loop. Returns the function that records the text and alerts."""
        self._read(data, last)
        return self._report

    def _report(self) -> None:
        texts, alerts, self._texts, self._due = self._texts, self._due, [], []
        for text in texts:
            self._record(text)
        for rule, text in alerts:
            self._log.alert(rule, self._action, self._step, text=text, source="script")

    def _read(self, data: bytes, last: bool) -> None:
        rules = self._policy.access.alerts_on_text(self._action)
        if self._ended or (self._cut and not rules):
            return
        self._ended = last
        # Shells skip NULs, and between its characters they would hide a value from the detectors.
        *whole, self._open = (self._open + self._decoder.decode(data.replace(b"\0", b""), last)).split("\n")
        lines = [line + "\n" for line in whole]
        if self._open and (last or len(self._open) > _LONGEST_LINE):
            lines.append(self._open)
            self._open = ""
        kept = [_SQL_PASSWORD.sub(r"\1'***'", self._unless_password(line)) for line in lines]
        if not self._cut:
            self._store(kept, last)
        for line, quotable in zip(lines, kept, strict=True) if rules else ():
            self._command += line
            self._quotable += quotable
            if self._is_complete(line.strip()):
                self._alert(rules)
        if last:
            self._alert(rules)

    def facts(self) -> dict[str, object]:
        """For the event that ends the action."""
        return {"script": "truncated" if self._cut else "recorded"}

    def _unless_password(self, line: str) -> str:
        first, self._first = self._first, False
        if self._passwords_next:
            self._passwords_next -= 1
            return WITHHELD
        if self._is_sql:
            self._passwords_next = 2 if _TAKES_TWO_LINES.match(line) else 0
            return WITHHELD if first and not _STARTS_SQL.match(line[:MAX_COMMAND]) else line
        self._passwords_next = _lines_taken(line)
        return line

    def _store(self, lines: list[str], last: bool) -> None:
        """A shell's commands are masked as commands. From a very long one on, the stream takes over."""
        self._unfinished += "".join(lines)
        # A command such as `cat` may take the following lines for itself, and a key's lines must be read together.
        self._by_commands = self._by_commands and not any(line.startswith("-----BEGIN") for line in lines)
        if self._by_commands and (last or (lines and not is_unfinished(self._unfinished))):
            self._write(self._log.redact(self._unfinished, "shell").encode())
            self._unfinished = ""
        self._by_commands = self._by_commands and len(self._unfinished) <= _LONGEST_LINE
        if not self._by_commands:
            data, self._unfinished = self._unfinished.encode(), ""
            self._store_stream(data, last)

    def _store_stream(self, data: bytes, last: bool) -> None:
        """The stream finds values that span lines. The text is cut only after masking, so that none is halved."""
        stored = [self._stream.feed(data[start : start + CHUNK])[1] for start in range(0, len(data), CHUNK)]
        masked = b"".join([self._masked, *stored, self._stream.close()[1] if last else b""])
        end = len(masked) if last else masked.rfind(b"\n") + 1
        if len(masked) - end > _LONGEST_LINE:
            end = masked.rfind(b" ", end) + 1 or len(masked)
        self._masked = masked[end:]
        self._write(self._log.redact(masked[:end].decode(errors="replace")).encode())

    def _write(self, kept: bytes) -> None:
        if self._room is not None:
            self._cut = len(kept) > self._room
            kept = kept[: self._room]
            self._room -= len(kept)
        text = kept.decode(errors="ignore")
        if self._cut:
            text += CUT if text[-1:] in ("", "\n") else "\n" + CUT
        self._texts.append(text)

    def _is_complete(self, line: str) -> bool:
        if len(self._command) > _LONGEST_STATEMENT:
            return True
        if self._is_sql:
            return ";" in line or self._command.lstrip().startswith(("\\", ".", "--"))
        return not line.endswith("\\")

    def _alert(self, rules: list[Rule]) -> None:
        join = str.strip if self._is_sql else unbroken
        command, quotable = join(self._command.strip()), self._quotable.strip()
        self._command = self._quotable = ""
        for rule in rules if command else ():
            if self._alerts[rule.id] < MOST_ALERTS and rule.when.found_in(command):
                self._alerts[rule.id] += 1
                text = self._log.redact(join(quotable), likely_syntax(quotable))[:MAX_COMMAND]
                self._due.append((rule.id, text))
