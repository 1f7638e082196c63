"""The policy as it bears on one user on one target, and the decision on each action there."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase

from bastion.masking import Plan
from bastion.policy.masks import plan_for
from bastion.policy.model import Grant, Policy, Rule
from bastion.policy.verbs import VOCABULARIES, Vocabulary
from protocols.contract import Action, Pair


@dataclass(frozen=True)
class Decision:
    # None if the action may go ahead.
    refusal: str | None
    grants: tuple[Grant, ...]
    denials: tuple[str, ...]
    alerts: tuple[str, ...]


@dataclass(frozen=True)
class Access:
    target: str
    vocabulary: Vocabulary
    grants: tuple[Grant, ...]
    rules: tuple[Rule, ...]
    plan: Plan
    login: str = ""

    @property
    def logins(self) -> tuple[str, ...]:
        """The first is the default."""
        if not self.vocabulary.has_logins:
            return ()
        return tuple(dict.fromkeys(login for grant in self.grants for login in grant.logins))

    def under(self, login: str | None) -> "Access":
        """Only the grants for one login, since fields of different grants never mix."""
        if not self.vocabulary.has_logins:
            return self
        login = login or next(iter(self.logins), "")
        grants = tuple(grant for grant in self.grants if login in grant.logins)
        return replace(self, grants=grants, login=login)

    def outlasting(self, overdue: float) -> "Access":
        """Only the grants that still hold, so many seconds after the login has expired."""
        return replace(self, grants=tuple(grant for grant in self.grants if grant.outlast_login > overdue))

    @property
    def verbs(self) -> frozenset[str]:
        return frozenset(verb for grant in self.grants for verb in self._verbs(grant))

    @property
    def minds_objects(self) -> bool:
        """Ports are objects too, but there is nothing to resolve in them."""
        limits = [grant.objects for grant in self.grants if self._verbs(grant) & {"upload", "download"}]
        limits += [rule.when.objects for rule in self.rules]
        return any(objects and not all(map(str.isdigit, objects)) for objects in limits)

    @property
    def ruled_paths(self) -> tuple[str, ...]:
        patterns = {pattern for rule in self.rules for pattern in rule.when.objects if pattern.startswith("/")}
        fixed = {pattern if _fixed(pattern) == pattern else _fixed(pattern).rpartition("/")[0] for pattern in patterns}
        return tuple(sorted(filter(None, fixed)))

    def decide(self, action: Action) -> Decision:
        fired = [rule for rule in self.rules if self._fires(rule, action)]
        denials = tuple(rule.id for rule in fired if rule.then == "deny")
        alerts = tuple(rule.id for rule in fired if rule.then == "alert")
        covering = {pair: [grant for grant in self.grants if self._covers(grant, pair)] for pair in action.pairs}
        used = {grant.id: grant for grants in covering.values() for grant in grants}
        refusal = None
        if missing := [pair for pair, grants in covering.items() if not grants]:
            place = f"{self.target} as {self.login}" if self.login else self.target
            refusal = f"no grant allows {_in_words(missing[0])} on {place}; ask an administrator for one"
        elif denials:
            refusal = f"refused by rule {', '.join(denials)}; ask an administrator if you need this"
        return Decision(refusal, tuple(used.values()) if action.pairs else self.grants, denials, alerts)

    def _verbs(self, grant: Grant) -> frozenset[str]:
        return self.vocabulary.verbs.intersection(grant.verbs) if grant.verbs else self.vocabulary.default

    def _covers(self, grant: Grant, pair: Pair) -> bool:
        if pair.verb not in self._verbs(grant):
            return False
        if not grant.objects or pair.verb not in self.vocabulary.with_objects:
            return True
        return any(_contains(pattern, pair) for pattern in grant.objects)

    def _fires(self, rule: Rule, action: Action) -> bool:
        when = rule.when
        if when.matches is not None:
            lines = "\n".join(line.strip() for line in (action.command or "").split("\n"))
            if action.command is None or not when.matches.search(lines):
                return False
        if not (when.verbs or when.objects):
            return True
        return any(
            (not when.verbs or pair.verb in when.verbs)
            and (not when.objects or (pair.object and any(_touches(pattern, pair) for pattern in when.objects)))
            for pair in action.pairs
        )


def access_for(
    policy: Policy, user: str, groups: Collection[str], target: str, protocol: str, labels: Mapping[str, str]
) -> Access:
    vocabulary = VOCABULARIES[protocol]
    theirs = [grant for grant in policy.grants if grant.names(user, groups) and grant.reaches(target, labels)]
    grants = tuple(
        grant
        for grant in theirs
        if not grant.reveal
        and (grant.logins or not vocabulary.has_logins)
        and (not grant.verbs or vocabulary.verbs.intersection(grant.verbs))
    )
    rules = tuple(rule for rule in policy.rules if rule.binds(user, groups) and rule.reaches(target, labels))
    masks = [mask for mask in policy.masks if vocabulary.maskable and mask.reaches(target, labels)]
    return Access(target, vocabulary, grants, rules, plan_for(masks, {k for grant in theirs for k in grant.reveal}))


def _contains(pattern: str, pair: Pair) -> bool:
    """Whether all that the pair may reach is within the pattern."""
    if not pair.below:
        return fnmatchcase(pair.object, pattern)
    return pattern.endswith("*") and fnmatchcase(pair.object.rstrip("/") + "/", pattern)


def _fixed(pattern: str) -> str:
    return re.split(r"[*?\[]", pattern)[0]


def _touches(pattern: str, pair: Pair) -> bool:
    """Whether anything that the pair may reach could match the pattern."""
    if fnmatchcase(pair.object, pattern) or any(_touches(pattern, Pair("", name, pair.below)) for name in pair.aliases):
        return True
    folder = pair.object.rstrip("/") + "/"
    fixed = _fixed(pattern)
    return pair.below and (fixed.startswith(folder) or (fixed != pattern and folder.startswith(fixed)))


def _in_words(pair: Pair) -> str:
    if pair.below and pair.object == "/":
        return f"{pair.verb} of any path, which this could reach (name one plain path, or use sftp),"
    if not pair.object:
        return pair.verb
    return f"{pair.verb} {'to port' if pair.verb == 'forward' else 'of'} {pair.object}"
