"""What can be said about each protocol in a policy."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal


@dataclass(frozen=True)
class Vocabulary:
    verbs: frozenset[str]
    # What a grant with no `verbs` gives.
    default: frozenset[str]
    # The verbs that act on an object. `objects` says nothing about the others.
    with_objects: frozenset[str] = frozenset()
    # The keys of `when` that a rule can use.
    conditions: frozenset[str] = frozenset({"verbs"})
    has_logins: bool = False
    maskable: bool = False
    # Words that stand for several verbs.
    classes: Mapping[str, frozenset[str]] = field(default_factory=dict)
    objects: Literal["paths", "tables", "urls", "indices", "resources", "names"] = "paths"
    # Its answers come as rows or records. They have fields, can be kept back, and go to one recording a session.
    structured: bool = False
    # Objects that a grant with no `verbs` does not reach.
    reserved: tuple[str, ...] = ()
    # Verbs that any grant on the target covers. Rules still apply to them.
    free: frozenset[str] = frozenset()

    @property
    def tabular(self) -> bool:
        return self.objects == "tables"

    def expand(self, words: Iterable[str]) -> frozenset[str]:
        """The verbs that these words name here."""
        return self.verbs.intersection(verb for word in words for verb in self.classes.get(word, (word,)))


OPAQUE = "opaque"
_COUNTING = ("returns", "more_than", "within")
_SQL = {
    "read": frozenset({"select"}),
    "write": frozenset({"insert", "update", "delete", "lock", "notify"}),
    "admin": frozenset({"create", "alter", "drop", "truncate", "grant", "revoke", "comment", "maintain", "set"}),
}
_SQL_VERBS = frozenset(verb for verbs in _SQL.values() for verb in verbs)


def _over_http(classes: Mapping[str, str], others: str = "", *, everything: bool = False, also: str = "") -> Vocabulary:
    """Each class's verbs, the other verbs and the further conditions, with spaces between."""
    named = {name: frozenset(words.split()) for name, words in classes.items()}
    verbs = frozenset(others.split()).union(*named.values())
    return Vocabulary(
        verbs=verbs | {OPAQUE},
        default=verbs if everything else named["read"],
        with_objects=verbs | {OPAQUE},
        conditions=frozenset({"verbs", "objects", "matches", *_COUNTING, *also.split()}),
        maskable=True,
        classes=named,
        objects="names",
        structured=True,
    )


_DATABASE = Vocabulary(
    verbs=_SQL_VERBS | {OPAQUE},
    default=_SQL["read"],
    with_objects=_SQL_VERBS,
    conditions=frozenset({"verbs", "objects", "matches", "touches", "all_columns", "no_where", *_COUNTING}),
    has_logins=True,
    maskable=True,
    classes=_SQL,
    objects="tables",
    structured=True,
)
_METHODS = {"read": "get head options", "write": "post put patch delete"}
_MCP = {"read": "resources/read resources/subscribe prompts/get completion/complete", "write": "tools/call"}
_MCP_LISTS = "tools/list resources/list resources/templates/list prompts/list"
_KUBERNETES = {
    "read": "get list watch",
    "write": "create update patch delete deletecollection",
    "admin": "exec attach portforward proxy",
}

VOCABULARIES = {
    "http": replace(_over_http(_METHODS), objects="urls"),
    "elasticsearch": replace(
        _over_http({verb: verb for verb in ("read", "write", "admin")}, also="touches"), objects="indices"
    ),
    "llm": _over_http(_METHODS, everything=True, also="touches"),
    "mcp": replace(_over_http(_MCP, _MCP_LISTS, everything=True, also="touches"), free=frozenset(_MCP_LISTS.split())),
    "kubernetes": replace(_over_http(_KUBERNETES), objects="resources", reserved=("*/secrets",)),
    "ssh": Vocabulary(
        verbs=frozenset({"shell", "exec", "upload", "download", "forward", "agent"}),
        default=frozenset({"shell", "exec"}),
        with_objects=frozenset({"upload", "download", "forward"}),
        conditions=frozenset({"verbs", "objects", "matches", *_COUNTING}),
        has_logins=True,
        maskable=True,
    ),
    "postgres": _DATABASE,
    # LOAD DATA LOCAL has the server ask the client for a file.
    "mysql": replace(_DATABASE, verbs=_DATABASE.verbs | {"upload"}),
    "tcp": Vocabulary(verbs=frozenset({"connect"}), default=frozenset({"connect"})),
}
