"""What can be said about each protocol in a policy."""

from dataclasses import dataclass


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


VOCABULARIES = {
    "ssh": Vocabulary(
        verbs=frozenset({"shell", "exec", "upload", "download", "forward", "agent"}),
        default=frozenset({"shell", "exec"}),
        with_objects=frozenset({"upload", "download", "forward"}),
        conditions=frozenset({"verbs", "objects", "matches"}),
        has_logins=True,
        maskable=True,
    ),
    "tcp": Vocabulary(verbs=frozenset({"connect"}), default=frozenset({"connect"})),
}
