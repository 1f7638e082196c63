"""What a handler may ask of the core, and in which order.

    session = await gate.admit(claim)      # or Refused, which the handler words for its client
    upstream = await session.dial()        # the core picks the address and the credential
    permit = await session.begin(action, waiter)  # may wait for an approver; then the action is in the journal
    shown = await permit.bytes(data)       # masked, counted and recorded
    permit.finish(outcome)
    session.close(reason)

Nothing reaches a target without a permit, and nothing that a target says reaches a client except through
one. A handler stops when `session.ended` completes, and closes its session however it stops.
"""

import asyncio
import builtins
import socket
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, Protocol

from protocols.route import Route

Cells = Sequence[bytes | None]
Language = Literal["shell", "sql"]


class Refused(Exception):
    """Something was not allowed or could not be done. The text is for the user; the code is for the log."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code
        # Whether the log already has it.
        self.logged = False


class Withheld(Refused):
    """The rest of an answer may not leave. The action itself has run, and its session can go on."""


class WrittenBack(Refused):
    """A write would alter a value that the user was not shown."""

    def __init__(self, message: str) -> None:
        super().__init__("denied", message)


class Malformed(ValueError):
    """The peer sent something that its protocol does not allow."""


class Proof(Protocol):
    """Shows that the core has identified someone. Only the core makes one; a handler just carries it."""

    @property
    def user(self) -> str: ...


@dataclass(frozen=True)
class Claim:
    proof: Proof
    client: str
    protocol: str
    target: str
    login: str | None = None
    # Take the default login if `login` is not a granted one.
    or_default: bool = False


@dataclass(frozen=True)
class Pair:
    """One effect of an action. `below` extends the object to everything under it, as in a tree copy."""

    verb: str
    object: str = ""
    below: bool = False
    # Other names that lead to the same object. A rule on any of them applies; grants need not cover them.
    aliases: tuple[str, ...] = ()
    # The views through which it is reached, and the tables that it is a part of. Rules and grants on them apply.
    via: tuple[str, ...] = ()
    # In SQL: every column is read, as by `*` or a whole row; and every row is reached, for want of a WHERE.
    all_columns: bool = False
    no_where: bool = False
    # The object has `*` in it, and stands for all that match. A rule on any of those applies.
    wild: bool = False


@dataclass(frozen=True)
class Terminal:
    kind: str
    width: int
    height: int


class ResultHandle:
    """Stands for one result that several actions fetch, so that it is approved and counted as one."""

    def __init__(self, name: str = "") -> None:
        """With a name, it is counted across all of its user's sessions."""
        self.name = name


@dataclass(frozen=True)
class FieldMasks:
    """The field masks in force, as a handler needs them to follow a column through a statement."""

    # Each a lower-case pattern as in the policy (`[schema.]table.column[.key...]`, parts may be globs) and its kind.
    masked: tuple[tuple[str, str], ...] = ()
    searchable: frozenset[str] = frozenset()
    # Followed like the others, since what is stored is masked, but this user may use them in any way.
    revealed: frozenset[str] = frozenset()
    # Functions that the operator vouches for, as `name` or `schema.name`, which may be globs.
    harmless: tuple[str, ...] = ()
    # The fields that identify a person, written like the masked ones. They limit nothing.
    subjects: tuple[str, ...] = ()


@dataclass(frozen=True)
class Column:
    """One column of an answer."""

    name: str = ""
    # Of the masked fields that it comes from.
    kinds: frozenset[str] = frozenset()
    # Computed from them, so that even its length, or its being NULL, could tell something.
    derived: bool = False
    # For a JSON column that is masked only in places: each path of keys (globs; arrays are skipped) and its kind.
    paths: tuple[tuple[tuple[str, ...], str], ...] = ()
    # What its values are on the wire. Detectors read all but `other`. A masked field that is neither text nor JSON is
    # NULL. Stars are valid inside an `array`, so only a `nested` value is NULL too when a detector finds something.
    form: Literal["text", "json", "array", "nested", "other"] = "text"
    # The one of `FieldMasks.subjects` that it is, as it stands.
    subject: str | None = None
    # For JSON that holds some of `FieldMasks.subjects`: the last keys that lead to each, joined by dots, and its name.
    subject_keys: tuple[tuple[str, str], ...] = ()
    # The names of the stored columns that it comes from, as far as they are known.
    origins: frozenset[str] = frozenset()


@dataclass(frozen=True)
class JsonPlace:
    """Part of a JSON answer that a handler knows to hold a kind, whatever its key: a sort value, say."""

    # Keys from the top, in lower case and split at dots, with arrays skipped. Each may be a glob, and a first
    # of `**` is any number of them.
    path: tuple[str, ...]
    kind: str
    # The JSON that replaces each string there, where stars would not be valid.
    stand_in: bytes | None = None


@dataclass(frozen=True)
class JsonLayout:
    """What a handler knows of a JSON answer."""

    # The indices, collections or tools that it is from. A mask's field may begin with any of them.
    scopes: tuple[str, ...] = ()
    places: tuple[JsonPlace, ...] = ()
    # Paths, written like a place's, that are the protocol's own and must stay as they are: ids and signatures.
    spared: tuple[tuple[str, ...], ...] = ()


@dataclass(frozen=True)
class Write:
    """Values that an action would store in one place. The write-back guard refuses those that are masks."""

    # As a refusal names it: "public.customers.name", or "the body".
    place: str
    values: Cells = field(repr=False)
    # How they would be masked if they were read back. With no `origins`, it is not known which column they are for.
    column: Column = Column()
    # For the JSON of an API, whose fields the policy names by their paths.
    layout: JsonLayout | None = None
    # "update" may replace a stored value, and with "wipe" a NULL replaces the whole document that is edited.
    # "insert" adds whole rows, "add" rows with only some of their columns, and "load" either in bulk.
    # With "delete" the values are those by which rows are chosen; with none, any row may go. "erase" deletes every row
    # and says that it means to. "empty" does so beyond recall, and "drop" where no transaction could ever recall it.
    how: Literal["update", "wipe", "insert", "add", "load", "delete", "erase", "empty", "drop"] = "update"
    table: str = ""
    # Whether the handler has looked the column up, and so knows its masks and its true name.
    resolved: bool = False
    # Its values are arrays or documents, of which only a part goes into this column.
    unpacked: bool = False
    # The tables and columns from which it also copies values that the handler does not see.
    sources: frozenset[tuple[str, str]] = frozenset()
    # How to write a NULL that is meant, as a clause: "send ...". `{}` stands for the column or key.
    erasure: str = ""
    # The keys whose nulls the client has said that it means. `*` is any key.
    erased: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Action:
    pairs: tuple[Pair, ...]
    text: str
    # The command or statement as the target will read it, for `matches`. Keystrokes and files have none.
    command: str | None = None
    arguments: tuple[str, ...] = ()
    # Changes nothing, so it is forwarded without waiting for the journal's sync.
    reads: bool = False
    # Its answer goes to a recording, which with no pairs is the whole session's. Files and tunnels have none.
    recorded: bool = False
    terminal: Terminal | None = None
    # False if its effects cannot be worked out. The pairs are then only those that are known, and `doubt` says why.
    understood: bool = True
    doubt: str | None = None
    # The kinds of the masked fields that it reads or writes.
    touches: frozenset[str] = frozenset()
    # Why it would get round a field mask, and what is allowed instead. The gate refuses it.
    leak: str | None = None
    # Whatever else decides what it does, and is not shown whole. It is never stored, but an approval is bound to it.
    exact: tuple[object, ...] = field(default=(), repr=False)
    result: ResultHandle | None = None
    # Why `command` is only the start of it. A rule that has to read or approve it then refuses it.
    unread: str | None = None
    # The people whom it asks for: each one of `FieldMasks.subjects`, or a kind, and a value. They are never stored.
    sought: tuple[tuple[str, str], ...] = field(default=(), repr=False)
    # The places of the answer's columns that come only from the rows that are sought, each with its name in `sought`.
    confined: frozenset[tuple[int, str]] = frozenset()
    # What it would store, as far as that is known before it starts. It is never logged.
    writes: tuple[Write, ...] = field(default=(), repr=False)
    # It is a dump program's read of a table, which may be restored over that table.
    dumps: bool = False
    # Its standard input is a script in this language. Any other standard input may be a password.
    script: Language | None = None
    # Gives the arguments in full, for an approver, where the log keeps less of them.
    in_full: Callable[[], tuple[str, ...]] | None = field(default=None, repr=False, compare=False)


@dataclass(frozen=True)
class Outcome:
    result: Literal["ok", "failed", "interrupted"]
    status: int | None = None
    signal: str | None = None
    reason: str | None = None
    path: str | None = None
    # Of a statement: what the server said that it did, or the code of its error.
    tag: str | None = None
    sqlstate: str | None = None
    # The server's own words for its error. The core masks them for the log.
    message: str | None = None
    # Of a file, or of the bytes that a transfer carried.
    size: int | None = None
    sha256: str | None = None
    sent: int | None = None
    received: int | None = None
    # Of a model: which one answered, and the tokens that it used.
    model: str | None = None
    usage: Mapping[str, int] | None = None


@dataclass(frozen=True)
class Upstream:
    """A connection to the target, which the handler now owns, and what it needs to log in there."""

    socket: socket.socket
    host: str
    port: int
    login: str
    # A password, or whatever else the protocol's own module defines.
    credential: object = field(default=None, repr=False)


class Waiter(Protocol):
    """The client, while something of theirs waits for an approver."""

    async def tell(self, text: str) -> None: ...

    async def gives_up(self) -> bool:
        """Returns once the client waits no more: True if the user said so, and False if it just went away."""


class BodyFilter(Protocol):
    """Masks, counts and records one body, which may be cut anywhere."""

    async def feed(self, data: bytes, *, last: bool = False) -> bytes:
        """What may be passed on so far. After `last` it starts afresh, as for the next message.

        It may wait for an approver. It raises Withheld, and of JSON, Malformed.
        """

    @property
    def flush_timeout(self) -> float | None:
        """Seconds of silence after which `release` is due, while the end of a text is being held back."""

    def release(self) -> bytes: ...


class UploadGuard(Protocol):
    """The write-back guard for one file or one standard input, which may be cut anywhere."""

    async def check(self, data: bytes, *, last: bool = False) -> None:
        """Call it before the bytes go to the target. Raises Refused, logged, if a line holds a mask that was shown.

        Stars at the very end are judged with the next piece, or at once with `last`.
        """


class Permit(Protocol):
    """One action that may go ahead. Many can be open at once."""

    async def bytes(self, data: builtins.bytes, *, stderr: bool = False) -> builtins.bytes:
        """Record part of the answer, and return what the client may see of it so far."""

    @property
    def flush_timeout(self) -> float | None:
        """Seconds until `release` is due, while the end of the answer is being held back."""

    async def release(self, *, last: bool = False) -> tuple[builtins.bytes, builtins.bytes]:
        """The held ends of stdout and stderr that are due, or all of them at the end of the answer."""

    @property
    def spoiled(self) -> str | None:
        """After the last `release`: why the output, which was a file, is not exact. The action must then fail."""

    @property
    def may_withhold(self) -> bool:
        """Whether a rule could keep its result back. What it writes must then not be committed before that has left."""

    async def rows(self, columns: Sequence[Column], cells: Sequence[Cells], count: int) -> Mapping[int, Cells]:
        """Record so many rows, given column by column as text. Returns the columns that must be replaced.

        It may wait for an approver, and the handler reads no further meanwhile. It may raise Withheld.
        """

    @property
    def nulled(self) -> Sequence[str]:
        """The names of the columns in which a masked value has come back as NULL so far."""

    async def check(self, writes: Sequence[Write]) -> None:
        """As for `Action.writes`, of values that come after the action has begun. Raises Refused, logged."""

    def upload(self, place: str) -> UploadGuard:
        """`place` is for a refusal to name: "standard input", or a path."""

    def json(self, layout: JsonLayout, *, label: str | None = "", outward: bool = False) -> BodyFilter:
        """For any number of documents. All that is not masked stays byte for byte.

        `label` names it in the recording, and None leaves it out. `outward` is for what goes to the target: nothing
        is revealed in it, and no rule counts it.
        """

    def text(self, *, label: str | None = "", outward: bool = False) -> BodyFilter: ...

    def note(self, label: str, text: str) -> None:
        """Record a text that the detectors have yet to see. JSON goes through `Session.stored` first."""

    def typed(self, data: builtins.bytes) -> None:
        """Say what the user typed, so that its echo is not held back. It is not recorded."""

    def piped(self, data: builtins.bytes, *, last: bool = False) -> None:
        """Call it before standard input goes to a command with no terminal. It is recorded if it is `Action.script`."""

    def resize(self, width: int, height: int) -> None: ...

    def finish(self, outcome: Outcome) -> None:
        """Log how the action ended. Only the first call counts."""


class Session(Protocol):
    """One user's stay on one target, under one login."""

    # Set by a handler that can tell its user, without disturbing the answer, that the end is near. Says if it did.
    on_warning: Callable[[str], bool]

    @property
    def id(self) -> str: ...

    @property
    def login(self) -> str: ...

    @property
    def ended(self) -> asyncio.Future[str]:
        """Completes, with the reason, when the session is over: by `close`, or because the core ended it."""

    @property
    def minds_objects(self) -> bool:
        """Whether any grant or rule here depends on objects, so that they are worth resolving exactly."""

    @property
    def ruled_paths(self) -> tuple[str, ...]:
        """The files and folders that rules name, which may be links to somewhere else."""

    @property
    def requires_analysis(self) -> bool:
        """Whether any limit, rule or field mask applies, so that an action must be understood to go ahead."""

    @property
    def masked(self) -> bool:
        """Whether any mask applies."""

    @property
    def fields(self) -> FieldMasks: ...

    @property
    def ruled(self) -> bool:
        """Whether any rule applies."""

    @property
    def settings(self) -> object:
        """The target's own, in whatever form its protocol's module defines."""

    @property
    def guarded(self) -> bool:
        """Whether the write-back guard is at work here, so that writes are worth describing."""

    async def has_shown_masks(self) -> bool:
        """Whether an upload could hold a mask that this user has been shown, and so is worth holding back."""

    def stored(self, data: bytes, layout: JsonLayout) -> str:
        """JSON or text from the client, as it may be logged."""

    def kinds_in(self, data: bytes, layout: JsonLayout) -> frozenset[str]:
        """Of the personal data in JSON or text from the client, for `Action.touches`."""

    def text(self, text: str) -> str:
        """Mask a short, whole text from the target, such as a file's name or an error."""

    async def share(self, secret: bytes, *, prefix: bytes, size: int) -> bytes:
        """Keep a secret for as long as the session lasts. Returns the key, of `size` random bytes after `prefix`."""

    async def shared(self, key: bytes) -> bytes | None:
        """What some session that is still open has shared under this key."""

    def seal(self, text: str) -> str:
        """A tag that only the core can make. It is the same in all of this user's sessions on this target."""

    def wrap(self, data: bytes) -> bytes:
        """Encrypted, for the client to keep. Only this user can have it unwrapped, on this target."""

    def unwrap(self, wrapped: bytes) -> bytes | None: ...

    async def call_off(self, handle: str) -> None:
        """Abandon what this user has held under a `Retrying` waiter's handle, in whichever session."""

    def allows(self, verb: str, name: str | None = None) -> bool:
        """A hint, for choosing how to describe an action. With no name: on any object at all."""

    async def dial(self) -> Upstream: ...

    async def dial_to_cancel(self) -> Upstream:
        """For stopping what is running upstream, and nothing else. It works after the session has ended."""

    async def begin(self, action: Action, waiter: Waiter) -> Permit: ...

    def log_failure(self, text: str, outcome: Outcome) -> None:
        """Log, as a step, a statement that the target would not even prepare. It did nothing, so no rule is asked."""

    def refuse(self, code: str, message: str) -> Refused:
        """Log a refusal or failure that the handler found by itself, and return it to be raised."""

    def touch(self) -> None:
        """Note traffic that did not pass through a permit, for the idle limit."""

    def close(self, reason: str) -> None:
        """Finish whatever is open and log the end. Only the first call counts."""


class Gate(Protocol):
    async def admit(self, claim: Claim) -> Session: ...

    async def redeem(self, token: str, protocol: str, route: Route, client: str) -> Claim:
        """For a listener whose clients show a token."""

    async def resolve_cancel_key(self, key: bytes) -> tuple[Upstream, bytes] | None:
        """For a cancel. Withdraws what is held in the session that shared a secret under this key, and returns a new
        connection to its target, and the secret."""

    def turn_away(self, client: str, refusal: Refused) -> None:
        """Log a refusal of someone who has no identity yet."""


class Stream(Protocol):
    """A client's bytes, from a listener or an SSH forward alike."""

    async def read(self) -> bytes:
        """Some bytes, or none at the end."""

    async def write(self, data: bytes) -> None:
        """Waits while the reader is behind. Raises ConnectionError once it has gone."""

    def write_eof(self) -> None: ...

    async def wait_closed(self) -> None:
        """Returns when the client has gone altogether, which is more than having finished writing."""

    async def wait_eof(self) -> None:
        """Returns when the client has finished writing. What it wrote can still be read."""

    def remark(self, text: str) -> None:
        """Say something to the user beside the stream, if what carries it has a way to."""


# Serves one stream. A Refused raised before the stream is first used turns the caller away with its text.
Handler = Callable[[Gate, Claim, Stream], Awaitable[None]]
Handlers = Mapping[str, Handler]
