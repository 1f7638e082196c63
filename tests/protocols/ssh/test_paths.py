"""Rules on paths hold, by whichever name a file is reached."""

import os

import paramiko
import pytest

from tests.harness import second_client
from tests.harness.routes import Routes

pytestmark = pytest.mark.sample(2)

SECRET = b"the secret content\n"


@pytest.fixture(scope="module")
def place(sshd):
    folder = sshd.home / "ruled"
    for name in ("data", "real"):
        (folder / name).mkdir(parents=True)
        (folder / name / "secret.csv").write_bytes(SECRET)
    (folder / "data/ok.txt").write_text("fine\n")
    (folder / "link").symlink_to("real")
    (folder / "through-fd").symlink_to("/proc/self/fd/3/secret.csv")
    return folder


@pytest.fixture(scope="module")
def bastion(start_module_bastion, place):
    on = {"targets": ["web-*"]}
    denied = {"verbs": ["download"], "objects": [f"{place}/data/secret.csv", f"{place}/link/*"]}
    server = start_module_bastion(
        policy={
            "roles": {"auditor": ["security"]},
            "grant": [
                {"id": "g", "groups": ["engineering"], **on, "logins": ["deploy"], "verbs": ["upload", "download"]}
            ],
            "mask": [{"id": "m", **on, "detect": ["cpf"]}],
            "rule": [
                {"id": "secret", "users": ["ana"], **on, "when": denied, "then": "deny"},
                {"id": "watch", **on, "when": {"verbs": ["download"], "matches": "ok.txt"}, "then": "alert"},
            ],
        }
    )
    server.auditor = server.user("rita")
    return server


@pytest.fixture(scope="module")
def ana(bastion):
    return bastion.user("ana")


@pytest.fixture
def sftp(bastion, sshd, ana):
    with second_client.connect(Routes(sshd, ana).named, bastion.port) as client:
        yield paramiko.SFTPClient.from_transport(client)


def test_rsync_is_judged_by_the_whole_folder_whatever_its_options(ana, place, tmp_path):
    listing = ana.ssh("web-1@bastion", f"rsync --server --sender --list-only -e.LsfxCIvu . {place}/data/")
    assert b"refused by rule secret" in listing.stderr
    assert ana.run("rsync", f"web-1@bastion:{place}/data/ok.txt", tmp_path).returncode == 0


@pytest.mark.parametrize("name", ["/proc/self/fd/3/secret.csv", "/dev/fd/3/secret.csv", "ruled/through-fd"])
def test_an_open_folder_is_no_other_name_for_its_files(sftp, place, name):
    sftp._request(11, str(place / "data"))
    with pytest.raises(PermissionError):
        sftp.open(name)


def test_a_rule_on_a_link_covers_where_it_leads(ana, sftp, place, tmp_path):
    with pytest.raises(PermissionError):
        sftp.open(str(place / "real/secret.csv"))
    assert b"refused by rule secret" in ana.run("rsync", "-r", f"web-1@bastion:{place}/real", tmp_path).stderr
    assert sftp.open(str(place / "data/ok.txt")).read() == b"fine\n"


def test_a_rule_sees_an_scp_command_together_with_its_verb(bastion, ana, place, tmp_path):
    assert ana.run("scp", "-O", f"web-1@bastion:{place}/data/ok.txt", tmp_path).returncode == 0
    assert bastion.event("alert", rules=["watch"], text=f"download {place}/data/ok.txt")


def test_an_escaped_byte_does_not_hide_the_cpf_after_it(bastion, ana):
    assert ana.run("scp", ana.config, os.fsdecode(b"web-1@bastion:jos\xe952998224725")).returncode == 0
    ana.ssh("bastion", "\x0152998224725")
    assert bastion.event("action.end", path=r"jos\xe9***********")
    assert [path for path, data in bastion.stored().items() if b"52998224725" in data] == []


def test_long_paths_and_commands_are_refused(bastion, ana, sftp):
    with pytest.raises((EOFError, OSError, paramiko.SSHException)):
        sftp.mkdir("a" * 5000)
    assert "longer than 4096" in bastion.event("refusal", code="malformed")["reason"]
    assert b"at most 131072 bytes" in ana.ssh("web-1@bastion", "a" * 70_000, "b" * 70_000).stderr


def test_a_host_without_sftp(bastion, ana, start_sshd, tmp_path):
    host = start_sshd(Subsystem="other /bin/false")
    host.trust(bastion.local("ca", "show", "targets"))
    bastion.reload({"targets": {"web-2": host.target()}})
    (host.home / "drop").mkdir()
    records = b"C0644 1 one\n1\0C0644 1 two\n2\0"
    assert bastion.user("bruno").ssh("web-2@bastion", "scp -t drop", input=records).returncode == 0
    assert (host.home / "drop/two").read_text() == "2"
    assert bastion.event("action.end", path="drop (or two in it)", size=1)
    assert b"offers no SFTP" in ana.run("rsync", "web-2@bastion:drop/one", tmp_path).stderr
    assert "offers no SFTP" in bastion.event("refusal", user="ana", target="web-2")["reason"]


def test_a_host_with_another_version_of_sftp(bastion, start_sshd, tmp_path):
    (tmp_path / "version").write_bytes(b"\0\0\0\5\2\0\0\0\4")
    host = start_sshd(Subsystem=f"sftp /bin/cat {tmp_path}/version")
    host.trust(bastion.local("ca", "show", "targets"))
    bastion.reload({"targets": {"web-3": host.target()}})
    done = bastion.user("bruno").ssh("-s", "web-3@bastion", "sftp")
    assert b"does not speak SFTP version 3" in done.stderr and not done.stdout


def test_a_channel_that_has_not_started_gets_a_small_window(bastion, sshd, ana):
    with second_client.connect(Routes(sshd, ana).named, bastion.port) as client:
        assert client.open_session().out_window_size == 64 * 1024
