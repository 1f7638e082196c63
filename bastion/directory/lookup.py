import contextlib
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import replace

from bastion.config.directories import PLACEHOLDER, DirectorySettings
from bastion.directory.connection import MAX_ENTRIES, LdapConnection, LdapEntry, escaped
from bastion.directory.model import DirectoryAccount, DirectoryError, Person

_IDS = ("objectGUID", "entryUUID")
_STATE = ("userAccountControl", "accountExpires", "pwdAccountLockedTime", "nsAccountLock", "shadowExpire")
_USER_ATTRIBUTES = (*_IDS, *_STATE, "uid", "objectSid", "primaryGroupID")
_GROUP_ATTRIBUTES = (*_IDS, "groupType")
_ACCOUNT_DISABLE = 0x2
_SECURITY_ENABLED = 0x80000000
# The password policy's mark for "locked by an administrator". Any other time is a lockout after wrong passwords,
# which a stranger can cause, and so must not end anyone's sessions.
_LOCKED_BY_ADMIN = "000001010000Z"
_SECONDS_FROM_1601 = 11_644_473_600
_NAMES_PER_SEARCH = 50


def is_disabled(entry: LdapEntry, now: float) -> bool:
    expires, last_day = entry.number("accountExpires") or 0, entry.number("shadowExpire") or 0
    return (
        bool((entry.number("userAccountControl") or 0) & _ACCOUNT_DISABLE)
        or (expires > 0 and now >= expires / 1e7 - _SECONDS_FROM_1601)
        or (last_day > 0 and now >= last_day * 86400)
        or entry.text("pwdAccountLockedTime") == _LOCKED_BY_ADMIN
        or entry.text("nsAccountLock").lower() == "true"
    )


def _id_of(entry: LdapEntry) -> str:
    with contextlib.suppress(ValueError):
        guids = entry.values("objectGUID")
        return str(uuid.UUID(bytes_le=guids[0]) if guids else uuid.UUID(entry.text("entryUUID")))
    return ""


class AccountLookup:
    """The searches that find a person's entry, its state and its groups, over one connection. They block."""

    def __init__(self, directory: DirectorySettings, connection: LdapConnection, now: float) -> None:
        self._directory = directory
        self._connection = connection
        self._now = now
        self._group_base = directory.group_base or directory.base

    def account(self, person: Person) -> DirectoryAccount:
        directory = self._directory
        values = {"user": person.user, "name": person.user.rpartition("@")[0] or person.user, "subject": person.subject}
        query = PLACEHOLDER.sub(lambda found: escaped(values[found[1]]), directory.finds_user)
        matches = self._connection.search(directory.base, query, _USER_ATTRIBUTES)
        if len(matches) > 1:
            raise DirectoryError(f"{len(matches)} entries match this user, and `user_filter` must find one")
        # A leaver's address is often handed to a colleague, whose entry must not then pass for theirs.
        if not matches or (person.entry_id not in ("", _id_of(matches[0])) and matches[0].dn != person.dn):
            account = self._missing(person)
            return replace(account, entry_id=account.entry_id or person.entry_id)
        entry = matches[0]
        if self._disabled(entry):
            return DirectoryAccount("disabled", entry.dn, entry_id=_id_of(entry))
        if directory.is_active_directory and entry.number("userAccountControl") is None:
            raise DirectoryError("`bind_dn` may not read userAccountControl, so a disabled account would not show")
        groups = frozenset(self._group_names(entry) if directory.groups else ())
        return DirectoryAccount("active", entry.dn, groups, _id_of(entry))

    def _missing(self, person: Person) -> DirectoryAccount:
        """Tells a deleted entry from one that a wrong filter or base fails to find, which is still where it was."""
        if person.dn and (entry := self._connection.read(person.dn, _USER_ATTRIBUTES) or self._renamed(person)):
            if self._disabled(entry):
                return DirectoryAccount("disabled", entry.dn, entry_id=_id_of(entry))
            return DirectoryAccount("unmatched")
        if not self._connection.has_any(self._directory.base, PLACEHOLDER.sub("*", self._directory.finds_user)):
            raise DirectoryError(f"it shows nobody at all under {self._directory.base}")
        return DirectoryAccount("deleted" if person.dn else "unmatched")

    def _renamed(self, person: Person) -> LdapEntry | None:
        if not person.entry_id:
            return None
        query = f"(|(entryUUID={person.entry_id})(objectGUID={escaped(uuid.UUID(person.entry_id).bytes_le)}))"
        return next(iter(self._connection.search(self._directory.base, query, _USER_ATTRIBUTES)), None)

    def _disabled(self, entry: LdapEntry) -> bool:
        query = self._directory.disabled_filter
        return is_disabled(entry, self._now) or bool(query and self._connection.read(entry.dn, (), query))

    def _group_names(self, user: LdapEntry) -> Iterator[str]:
        directory, groups = self._directory, self._groups(user)
        any_member = "".join(f"({name}=*)" for name in directory.lists_members)
        if not groups and not self._connection.has_any(self._group_base, f"(&{directory.group_filter}(|{any_member}))"):
            raise DirectoryError(f"it shows no group at all under {self._group_base}; if so, set `groups = false`")
        for group in groups:
            names = [value.decode(errors="replace") for value in group.values(directory.group_name)]
            keys = [group.dn, _id_of(group), *names]
            names += filter(None, (directory.aliases.get(key.lower()) for key in keys))
            if not names:
                raise DirectoryError(f"the group {group.dn} has no {directory.group_name} to name it by")
            yield from (directory.prefix + name for name in names)

    def _groups(self, user: LdapEntry) -> list[LdapEntry]:
        """Finds nested groups level by level. A group is followed once, so a cycle ends."""
        by_dn = [name for name in self._directory.lists_members if name.lower() != "memberuid"]
        tests = [f"({name}={escaped(user.dn)})" for name in by_dn]
        if len(by_dn) < len(self._directory.lists_members):
            tests += [f"(memberUid={escaped(uid)})" for uid in user.values("uid")]
        if self._directory.is_active_directory and user.values("objectSid") and user.values("primaryGroupID"):
            # The primary group does not list its members. Its SID is the user's, with another last part.
            last = (user.number("primaryGroupID") or 0) % 2**32
            tests.append(f"(objectSid={escaped(user.values('objectSid')[0][:-4] + last.to_bytes(4, 'little'))})")
        found: dict[str, LdapEntry] = {}
        while tests:
            level = {group.dn.lower(): group for group in self._matching(tests) if group.dn.lower() not in found}
            found |= level
            if len(found) > MAX_ENTRIES:
                raise DirectoryError(f"this user is in more than {MAX_ENTRIES} groups")
            followed = level.values() if self._directory.nested else ()
            tests = [f"({name}={escaped(group.dn)})" for group in followed for name in by_dn]
        return list(found.values())

    def _matching(self, tests: Sequence[str]) -> Iterator[LdapEntry]:
        for start in range(0, len(tests), _NAMES_PER_SEARCH):
            query = f"(&{self._directory.group_filter}(|{''.join(tests[start : start + _NAMES_PER_SEARCH])}))"
            for group in self._connection.search(
                self._group_base, query, (self._directory.group_name, *_GROUP_ATTRIBUTES)
            ):
                # A distribution list gives no rights in Windows, and people can often join one by themselves.
                if (kind := group.number("groupType")) is None or kind & _SECURITY_ENABLED:
                    yield group
