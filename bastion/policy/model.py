"""policy.toml."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Annotated, Any, Literal, Self

import re2
from pydantic import BeforeValidator, PlainValidator, model_validator

from bastion.config.reading import Model, Name, Reader, Seconds, Some, Text, Word, lower


def _pattern(text: object) -> Any:
    """RE2 takes linear time whatever a user types. `^` and `$` hold at each line of a command."""
    options = re2.Options()
    options.log_errors = False
    try:
        if not isinstance(text, str) or not text:
            raise ValueError("must be a regular expression, in quotes")
        return re2.compile("(?m)" + text, options)
    except re2.error as error:
        raise ValueError(f"is not an RE2 regular expression: {error.args[0].decode()}") from None


# A port may be written as a number.
Object = Annotated[Text, BeforeValidator(lambda item: str(item) if type(item) is int else item)]


class Entry(Model):
    id: Name
    targets: Some[Word]

    def reaches(self, target: str, labels: Mapping[str, str]) -> bool:
        return any(selects(selector, target, labels) for selector in self.targets)


def selects(selector: str, target: str, labels: Mapping[str, str]) -> bool:
    label, equals, value = (part.strip() for part in selector.partition("="))
    return label in labels and fnmatchcase(labels[label], value) if equals else fnmatchcase(target, selector)


class ForPeople(Entry):
    users: Some[Text] = ()
    groups: Some[Text] = ()

    def names(self, user: str, groups: Collection[str]) -> bool:
        return any(group in groups for group in self.groups) or any(
            fnmatchcase(user.lower(), pattern.lower()) for pattern in self.users
        )


class Grant(ForPeople):
    logins: Some[Name] = ()
    verbs: Some[Word] = ()
    objects: Some[Object] = ()
    reveal: Some[Word] = ()
    purpose: Text | None = None
    basis: Text | None = None
    outlast_login: Seconds = 0

    @model_validator(mode="after")
    def _whole(self) -> Self:
        if not (self.users or self.groups):
            raise ValueError("names nobody; add groups or users")
        if self.reveal and (self.logins or self.verbs or self.objects):
            raise ValueError("a grant that reveals gives no access, so it takes no logins, verbs or objects")
        return self


class When(Model):
    verbs: Some[Word] = ()
    objects: Some[Object] = ()
    matches: Annotated[Any, PlainValidator(_pattern)] = None


class Rule(ForPeople):
    except_groups: Some[Text] = ()
    when: When = When()
    then: Annotated[Literal["deny", "alert"], BeforeValidator(lower)]

    def binds(self, user: str, groups: Collection[str]) -> bool:
        included = self.names(user, groups) or not (self.users or self.groups)
        return included and not any(group in groups for group in self.except_groups)


class Mask(Entry):
    detect: Some[Word]
    style: Annotated[Literal["redact"], BeforeValidator(lower)] = "redact"


class Roles(Model):
    admin: Some[Text] = ()
    auditor: Some[Text] = ()


class _Top(Model):
    version: Literal[1]
    roles: Roles = Roles()
    # Read one by one, before the rest. They are named here so that a misspelling is corrected to them.
    grant: None = None
    rule: None = None
    mask: None = None


@dataclass(frozen=True)
class Policy:
    roles: Roles = field(default_factory=Roles)
    grants: tuple[Grant, ...] = ()
    rules: tuple[Rule, ...] = ()
    masks: tuple[Mask, ...] = ()

    def roles_of(self, groups: Collection[str]) -> tuple[str, ...]:
        return tuple(role for role, holders in self.roles if any(group in groups for group in holders))


def read_policy(reader: Reader, text: bytes) -> Policy:
    table = reader.table(text)
    if table is None:
        return Policy()
    # By id, so that the order in the file never matters.
    grants = sorted(reader.entries(table, "grant", Grant), key=lambda entry: entry.id)
    rules = sorted(reader.entries(table, "rule", Rule), key=lambda entry: entry.id)
    masks = sorted(reader.entries(table, "mask", Mask), key=lambda entry: entry.id)
    top = reader.model(_Top, table)
    return Policy(top.roles if top else Roles(), tuple(grants), tuple(rules), tuple(masks))
