"""Who is locked, who is signed out, and who is left alone: the core, with each recheck made by the test."""

import asyncio
from contextlib import AsyncExitStack

import pytest

from bastion.base.clock import Clock
from bastion.directory.model import DirectoryError
from bastion.identity import revocations
from bastion.identity.model import Identity, Login
from bastion.loader import load
from bastion.services import open_services
from protocols.contract import Refused
from tests.harness.bastion import toml
from tests.harness.slapd import READER, ROOT

NAMES = ("ana", "bruno", "rita")
PROVIDER = {"kind": "oidc", "issuer": "http://127.0.0.1", "client_id": "unused"}
CONFIG = {
    "hostnames": ["bastion.test"],
    "listen": {"console": "127.0.0.1:8443"},
    "identity": {"staff": PROVIDER | {"default": True}, "partner": PROVIDER},
    "targets": {"cache": {"protocol": "tcp", "address": "127.0.0.1:1"}},
}
POLICY = {"rule": [{"id": "no", "groups": ["contractors"], "targets": ["cache"], "then": "deny"}]}


def files(folder, directory, **config):
    (folder / "bastion.toml").write_text(toml(CONFIG | {"directory": directory and {"corp": directory}} | config))
    (folder / "policy.toml").write_text(toml(POLICY))
    found, problems = load(folder / "bastion.toml")
    return found, "\n".join(str(problem) for problem in problems)


class Site:
    def __init__(self, folder, branch, run, services):
        self.folder, self.branch, self.run, self.services = folder, branch, run, services
        self.dns = {name: branch.person(name) for name in NAMES}
        self.team = branch.group("team", READER, *self.dns.values())
        self.logins = {name: self.sign_in(name) for name in NAMES}

    def reload(self, **keys):
        self.services.config.snapshot, problems = files(self.folder, self.branch.directory(**keys))
        assert problems == ""

    def sign_in(self, name, provider="staff", subject=None):
        entry, clock = self.services.config.settings.providers[provider].entry, self.services.clock
        identity = Identity(f"{name}@example.com", "person", provider, subject or name, ("own",), entry)
        return self.run(
            self.services.logins.enter(Login(identity, clock.deadline(clock.now() + 600), "sign-in"), "test")
        )

    def recheck(self):
        try:
            return self.run(
                self.services.directories.recheck("corp", self.services.config.settings.directories["corp"])
            )
        except DirectoryError as error:
            return str(error)

    @property
    def locked(self):
        return {row.user.partition("@")[0] for row in self.run(self.services.revocations.locks())}

    @property
    def ended(self):
        return {name for name, login in self.logins.items() if not self.stands(login)}

    def stands(self, login):
        try:
            self.run(self.services.storage.store.read(lambda db: revocations.check(db, login)))
        except Refused:
            return False
        return True


@pytest.fixture
def site(tmp_path, branch):
    with asyncio.Runner() as runner:
        stack = AsyncExitStack()
        services = runner.run(stack.enter_async_context(open_services(files(tmp_path, branch.directory())[0], Clock())))
        yield Site(tmp_path, branch, runner.run, services)
        runner.run(stack.aclose())


def test_the_deleted_are_locked_and_the_moved_are_not(site, slapd):
    slapd.admin.delete(site.dns["ana"])
    slapd.admin.modify_dn(site.dns["bruno"], "cn=Bruno Renamed")
    slapd.change(site.team, member=[f"cn=Bruno Renamed,{site.branch.base}", site.dns["rita"]])
    assert site.recheck() is None
    assert site.locked == site.ended == {"ana"}
    with pytest.raises(Refused, match="no account in the directory corp"):
        site.sign_in("ana")


def test_an_entry_that_stops_matching_is_locked_only_if_disabled(site, slapd):
    slapd.change(site.dns["ana"], mail=["new@example.com"])
    slapd.change(site.dns["bruno"], mail=[], nsAccountLock=["true"])
    site.recheck()
    assert (site.locked, site.ended) == ({"bruno"}, {"ana", "bruno"})


@pytest.mark.parametrize("guid", [[], [bytes(range(16))]])
def test_a_change_of_name_is_not_a_deletion(site, slapd, guid):
    slapd.change(site.dns["ana"], objectGUID=guid)
    site.recheck()
    slapd.change(site.dns["ana"], mail=["ana.silva@example.com"])
    slapd.admin.modify_dn(site.dns["ana"], "cn=Ana Silva")
    site.recheck()
    assert site.locked == set() and site.stands(site.sign_in("ana.silva", subject="ana"))


def test_odd_answers_end_nothing(site, slapd):
    for keys in (
        {"bind_password": "wrong"},
        {"base": f"ou=typo,{ROOT}"},
        {"base": READER},
        {"user_filter": "(uid={user})"},
        {"user_filter": "(carLicense={user})"},
        {"group_base": READER},
    ):
        site.reload(**keys)
        assert site.recheck(), keys
        assert site.locked == site.ended == set(), keys


def test_people_who_vanish_together_are_not_locked(site, slapd):
    slapd.change(site.dns["ana"], description=["hidden"])
    slapd.change(site.dns["bruno"], description=["hidden"])
    assert "2 people have gone at once" in site.recheck()
    assert site.locked == set()
    slapd.change(site.dns["rita"], description=["hidden"])
    assert "nobody at all" in site.recheck()
    assert site.locked == site.ended == set()


def test_a_login_locks_and_unlocks_but_leaves_an_administrators_lock(site, slapd):
    for name in ("ana", "bruno"):
        slapd.change(site.dns[name], nsAccountLock=["true"])
        with pytest.raises(Refused, match="disabled in the directory corp"):
            site.sign_in(name)
        slapd.change(site.dns[name], nsAccountLock=[])
    assert site.locked == {"ana", "bruno"}
    site.run(site.services.revocations.lock("bruno@example.com", "under review", {"user": "local:root"}))
    assert site.stands(site.sign_in("ana"))
    site.recheck()
    assert site.locked == {"bruno"}


def test_a_namesake_gets_nobody_locked(site, slapd):
    site.reload(user_filter="(uid={subject})")
    site.branch.person("other", nsAccountLock="true")
    with pytest.raises(Refused, match="no account"):
        site.sign_in("ana", subject="other")
    assert site.locked == site.ended == set()


def test_a_new_group_ends_logins_only_if_a_rule_is_aimed_at_it(site):
    site.branch.group("chess", site.dns["ana"])
    site.branch.group("contractors", site.dns["bruno"])
    site.recheck()
    assert (site.locked, site.ended) == (set(), {"bruno"})


def test_a_sign_in_that_finds_a_group_gone_ends_only_older_logins(site, slapd):
    slapd.change(site.team, member=[READER])
    again = site.sign_in("ana")
    assert again.identity.groups == ("own",) and site.ended == {"ana"}
    site.recheck()
    assert site.stands(again)


def test_a_stored_identity_keeps_only_the_providers_groups(site):
    stored = Identity.restore(site.logins["ana"].identity.stored())
    assert stored.groups == ("own", "team")
    site.services.config.snapshot = files(site.folder, None)[0]
    assert site.run(site.services.directories.check_account(stored)).groups == ("own",)


def test_other_providers_people_are_not_looked_up(site):
    guest = site.sign_in("guest", "partner")
    site.recheck()
    assert guest.identity.groups == ("own",) and site.stands(guest)


def test_check_names_mistakes(tmp_path, branch):
    assert "did you mean 'staff'" in files(tmp_path, branch.directory(providers=["staf"]))[1]
    assert "directory.corp.ca_file" in files(tmp_path, branch.directory(ca_file="missing.pem"))[1]
    assert "is not set" in files(tmp_path, branch.directory(bind_password={"env": "NOT_SET_ANYWHERE"}))[1]
    assert (
        "nobody can be in 'contractors'"
        in files(tmp_path, branch.directory(prefix="corp:", providers=["a"]), identity={"a": PROVIDER, "b": PROVIDER})[
            1
        ]
    )
    assert (
        "name the oidc or saml providers"
        in files(tmp_path, branch.directory(), identity={"a": PROVIDER, "b": PROVIDER})[1]
    )


@pytest.mark.parametrize("rechecked_between", [True, False])
def test_a_leavers_address_on_a_colleagues_entry_does_not_let_them_back_in(site, slapd, rechecked_between):
    slapd.admin.delete(site.dns["ana"])
    if rechecked_between:
        site.recheck()
    slapd.change(site.dns["rita"], mail=["rita@example.com", "ana@example.com"])
    for _ in range(2):
        site.recheck()
        assert site.locked == {"ana"}
    with pytest.raises(Refused, match="no account"):
        site.sign_in("ana")
