"""The schema. A change here needs a migration. Times are microseconds since 1970."""

from sqlalchemy import JSON, BigInteger, Boolean, Column, Index, Integer, LargeBinary, MetaData, Table, Text

metadata = MetaData()
# Only INTEGER makes SQLite store rows in the order of their key.
_Sequence = BigInteger().with_variant(Integer, "sqlite")

# The evidence. `body` is the event as it was hashed; the columns after it repeat parts of it, for searching.
events = Table(
    "events",
    metadata,
    Column("seq", _Sequence, primary_key=True, autoincrement=False),
    Column("time", BigInteger, nullable=False, index=True),
    Column("digest", LargeBinary, nullable=False),
    Column("salt", LargeBinary),
    Column("body", Text),
    Column("id", Text, nullable=False, unique=True),
    Column("type", Text, nullable=False),
    Column("user", Text),
    Column("target", Text),
    Column("session", Text, index=True),
)
checkpoints = Table(
    "checkpoints",
    metadata,
    Column("size", _Sequence, primary_key=True, autoincrement=False),
    Column("note", Text, nullable=False),
)
policies = Table(
    "policies",
    metadata,
    Column("version", Text, primary_key=True),
    Column("text", LargeBinary, nullable=False),
)

# Where sealing has got to.
log_head = Table(
    "log_head",
    metadata,
    Column("id", Integer, primary_key=True, autoincrement=False),
    Column("size", BigInteger, nullable=False),
    Column("frontier", LargeBinary, nullable=False),
)
journal_cursors = Table(
    "journal_cursors",
    metadata,
    Column("segment", Text, primary_key=True),
    Column("position", BigInteger, nullable=False),
)

# Derived from events as they are sealed. `seq` is the event that began each.
sessions = Table(
    "sessions",
    metadata,
    Column("id", Text, primary_key=True),
    Column("seq", BigInteger, nullable=False, unique=True),
    Column("user", Text, nullable=False),
    Column("target", Text, nullable=False),
    Column("protocol", Text, nullable=False),
    Column("login", Text),
    Column("client", Text),
    Column("started", BigInteger, nullable=False),
    Column("ended", BigInteger),
    Column("reason", Text),
    # The process that holds it, while it is open.
    Column("writer", Text, index=True),
    Index("ix_sessions_user", "user", "seq"),
)
open_actions = Table(
    "open_actions",
    metadata,
    Column("session", Text, primary_key=True),
    Column("step", Integer, primary_key=True),
    Column("seq", BigInteger, nullable=False),
    Column("writer", Text, nullable=False),
)
recordings = Table(
    "recordings",
    metadata,
    Column("session", Text, primary_key=True),
    Column("step", Integer, primary_key=True),
    Column("name", Text, nullable=False),
    Column("terminal", Boolean, nullable=False),
    Column("policy", Text, nullable=False),
    # open, then closed, then transcribed or untranscribable
    Column("state", Text, nullable=False, index=True),
    Column("sha256", Text),
)

# Identity.
users = Table(
    "users",
    metadata,
    Column("key", Text, primary_key=True),
    Column("name", Text, nullable=False),
    Column("provider", Text, nullable=False),
    Column("subject", Text, nullable=False),
    Column("groups", JSON, nullable=False),
)
certificates = Table(
    "certificates",
    metadata,
    Column("serial", BigInteger, primary_key=True, autoincrement=False),
    Column("fingerprint", Text, nullable=False),
    Column("user", Text, nullable=False, index=True),
    Column("identity", JSON, nullable=False),
    Column("expires", BigInteger, nullable=False, index=True),
)
sign_ins = Table(
    "sign_ins",
    metadata,
    # The link and the code are kept as hashes: reading this table must not be enough to finish a sign-in.
    Column("link", Text, primary_key=True),
    Column("client", Text, nullable=False),
    Column("expires", BigInteger, nullable=False, index=True),
    Column("code", Text),
    Column("identity", JSON),
)
tokens = Table(
    "tokens",
    metadata,
    Column("id", Text, primary_key=True),
    Column("hash", Text, nullable=False, unique=True),
    Column("user", Text, nullable=False, index=True),
    Column("identity", JSON, nullable=False),
    Column("target", Text, nullable=False),
    Column("login", Text),
    Column("expires", BigInteger, nullable=False, index=True),
    Column("once", Boolean, nullable=False),
    Column("spent", Boolean, nullable=False),
)

# A cancel comes on a connection of its own, with no login. The key that the client was given is kept as a hash.
cancel_keys = Table(
    "cancel_keys",
    metadata,
    Column("key", Text, primary_key=True),
    Column("session", Text, nullable=False, index=True),
    Column("target", Text, nullable=False),
    Column("login", Text, nullable=False),
    Column("secret", LargeBinary, nullable=False),
)
