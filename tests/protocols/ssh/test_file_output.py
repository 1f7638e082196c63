"""A command's output that is a file is exact or fails, and text for reading does neither."""

import hashlib
import random
import re
import shlex
import subprocess

import pytest

from tests.harness.daemon import free_port
from tests.harness.mysql import PASSWORD
from tests.harness.postgres import binary
from tests.harness.waiting import DEADLINE, until

pytestmark = pytest.mark.sample(5)

CPF = "529.982.247-25"
ROWS = f"name,cpf,email\nAna,{CPF},joão@example.com\n"
ON = {"targets": ["web-1", "bare"], "logins": ["deploy"]}
COPIES = ["shell", "exec", "upload", "download"]
POLICY = {
    "roles": {"auditor": ["security"]},
    "grant": [
        {"id": "all", "users": ["keeper", "barred", "held"], **ON, "verbs": [*COPIES, "forward"]},
        {"id": "run", "users": ["reader", "narrow", "doctor", "sender"], **ON},
        {"id": "send", "users": ["sender"], **ON, "verbs": ["upload"]},
        {"id": "some", "users": ["narrow"], **ON, "verbs": ["download", "forward"], "objects": ["/srv/*", "8080"]},
        {"id": "see", "users": ["doctor"], "targets": ["web-1"], "reveal": ["cpf", "email"]},
    ],
    "mask": [{"id": "personal", "targets": ["web-1"], "detect": ["cpf", "email"]}],
    "rule": [
        {
            "id": "no",
            "users": ["barred"],
            "targets": ["web-1"],
            "when": {"verbs": ["download", "forward"]},
            "then": "deny",
        },
        {"id": "ask", "users": ["held"], "targets": ["web-1"], "when": {"verbs": ["download"]}}
        | {"then": "approve", "approvers": ["security"]},
    ],
}
UNREADABLE = [
    "tar cz site",
    "gzip -c site/people.csv",
    "bzip2 -c site/people.csv",
    "xz -c site/people.csv",
    "zstd -qc site/people.csv",
    "lz4 -qc site/people.csv",
    "cat people.zip",
    "cat people.db",
    "git bundle create -q - HEAD",
    "cat noise",
    "iconv -t UTF-16 site/people.csv",
    "echo Welcome; gzip -c site/people.csv",
    "seq 50000; zstd -qc site/people.csv",
    "tar c people.zip",
    "gzip -c site/people.csv >&2",
    "gzip -c site/people.csv | { dd bs=1 count=1 status=none; sleep 0.1; cat; }",
]
READABLE = [
    "tar c site",
    "tar c --format=v7 site",
    "git diff",
    "git format-patch --stdout --root HEAD",
    "git show",
    "diff -u /dev/null site/people.csv",
    "echo Welcome; git diff",
    "sqlite3 people.db .dump",
    "git diff | { dd bs=1 count=3 status=none; sleep 0.1; cat; }",
]
TEXTS = [
    "echo Deployed. Write to ana@example.com",
    "find site -print0; printf 'ana@example.com\\0'",
    "env -i A=ana@example.com cat /proc/self/environ",
    "head -c 3000 /dev/zero; cat site/people.csv",
    "printf 'a \\001 stray\\n'; cat site/people.csv",
    "git log",
]


@pytest.fixture(scope="module")
def bastion(start_module_bastion, sshd):
    users = {user: ["staff"] for grant in POLICY["grant"] for user in grant["users"]} | {"rita": ["security"]}
    server = start_module_bastion({"targets": {"bare": sshd.target()}}, POLICY, users=users)
    server.auditor = server.user("rita")
    return server


@pytest.fixture(scope="module")
def clients():
    return {}


@pytest.fixture(scope="module")
def shop(sshd):
    folder = sshd.home / "shop"
    (folder / "site").mkdir(parents=True)
    (folder / "site/people.csv").write_text(ROWS)
    (folder / "site" / f"{CPF}.txt").write_text("scan\n")
    (folder / "plain").write_text("nothing personal\n")
    (folder / "noise").write_bytes(random.Random(1).randbytes(5000))
    script = f"""git init -q; git add site; git -c user.name=Test -c user.email=test@example.com commit -qm Start
        echo Bia,111.444.777-35,bia@example.com >> site/people.csv; zip -q people.zip site/people.csv
        sqlite3 people.db "create table people (cpf); insert into people values ('{CPF}')" """
    subprocess.run(["sh", "-ec", script], cwd=folder, check=True)
    return folder


@pytest.fixture
def run(routes_of, shop):
    return lambda user, command, **where: routes_of(user, **where).named.ssh(f"cd {shop}; {command}")


def seen(done):
    return done.stdout, done.stderr, done.returncode


def ending(bastion, mark):
    [action] = until(lambda: [event for event in bastion.events("action") if mark in event["text"]], "the action")
    return bastion.event("action.end", session=action["session"], step=action["step"])


def recorded(bastion, end):
    return bastion.audit("replay", f"{end['session']}.{end['step']}", "--cast")


@pytest.mark.parametrize("command", UNREADABLE + READABLE)
def test_a_file_is_exact_with_download(run, sshd, shop, command):
    assert seen(run("keeper", command)) == seen(sshd.client.ssh("deploy@direct", f"cd {shop}; {command}"))


@pytest.mark.parametrize("command", UNREADABLE)
def test_what_cannot_be_masked_is_refused(run, command):
    done = run("reader", command)
    assert done.returncode == 126
    assert re.fullmatch(
        rb"bastion: the output is .*, which cannot be masked, and no grant allows download .*\n", done.stderr
    )
    assert re.fullmatch(rb"(Welcome\n)?[\d\n]*|# v2 git bundle\n|people.zip\0.{501}", done.stdout, re.DOTALL)


@pytest.mark.parametrize("command", READABLE)
def test_a_file_that_masking_alters_fails(run, command):
    done = run("reader", command)
    assert done.returncode != 0 and b"masking altered it" in done.stderr
    assert CPF.encode() not in done.stdout


@pytest.mark.parametrize(
    "command", ["tar c plain", "diff -u /dev/null plain", "sqlite3 :memory: 'create table t(a)' .dump"]
)
def test_a_file_that_masking_leaves_alone_passes(routes_of, shop, command):
    assert routes_of("reader").same_ssh(f"cd {shop}; {command}").stdout


@pytest.mark.parametrize("command", TEXTS)
@pytest.mark.parametrize("user", ["reader", "keeper"])
def test_text_is_masked_and_keeps_its_status(run, user, command):
    done = run(user, command)
    assert done.returncode == 0 and b"***" in done.stdout and b"@example.com" not in done.stdout
    assert re.fullmatch(rb"bastion: personal data was masked in this output \(.*\)\n", done.stderr)


def test_an_address_beside_a_patch_fails_nothing(run):
    done = run("reader", "echo By ana@example.com; diff -u /dev/null plain; echo; echo - ana@example.com")
    assert (done.returncode, done.stdout.count(b"*" * 15)) == (0, 2)


def test_the_first_mask_does_not_wait_for_more_output(routes_of):
    process = routes_of("keeper").named.start(f"echo {CPF}; printf 529.98; read; echo 2.247-25")
    assert process.stdout.readline() == b"*" * 14 + b"\n"
    assert process.communicate(b"\n", timeout=DEADLINE)[0] == b"*" * 14 + b"\n"


def test_a_file_after_a_mask_that_has_left_fails_even_with_download(routes_of, shop):
    process = routes_of("keeper").named.start(f"echo {CPF}; read; gzip -c {shop}/plain")
    assert process.stdout.readline() == b"*" * 14 + b"\n"
    assert b"masking altered it" in process.communicate(b"\n", timeout=DEADLINE)[1]
    assert process.returncode == 126


@pytest.mark.parametrize(("user", "why"), [("narrow", b"no grant"), ("barred", b"rule no"), ("held", b"rule ask")])
@pytest.mark.parametrize("command", ["tar cz site", "git diff"])
def test_a_limited_download_does_not_cover_a_command(run, user, why, command):
    done = run(user, command)
    assert done.returncode == 126 and why in done.stderr


@pytest.mark.parametrize("option", ["--opt", "--compact", "--skip-comments", "--xml"])
def test_mariadbs_dumps(run, mariadb, option):
    database = mariadb.database(f"create table people (cpf text); insert into people values ('{CPF}')")
    login = f"-h127.0.0.1 -P{mariadb.port} -u{database.owner} {shlex.quote(f'-p{PASSWORD}')}"
    dump = f"mariadb-dump --no-defaults {login} {option} --skip-lock-tables {database.name}"
    exact, other = run("keeper", dump), run("reader", dump)
    assert (exact.returncode, CPF.encode() in exact.stdout) == (0, True)
    assert (other.returncode, b"masking altered it" in other.stderr, CPF.encode() in other.stdout) == (126, True, False)


def test_postgresqls_dumps(run, postgres):
    database = postgres.database(f"create table people as select '{CPF}' as cpf")
    dump = shlex.join([str(binary("pg_dump")), database.dsn()])
    for form, why in (
        ("-Fp", b"masking altered it"),
        ("-Ft", b"bastion: the output is"),
        ("-Fc -Z0", b"cannot be masked"),
    ):
        exact, other = run("keeper", f"{dump} {form}"), run("reader", f"{dump} {form}")
        assert (exact.returncode, exact.stderr, CPF.encode() in exact.stdout) == (0, b"", True)
        assert (other.returncode, why in other.stderr, CPF.encode() in other.stdout) == (126, True, False)


@pytest.mark.parametrize(
    "copier",
    [["scp", "-O", "-T"], ["rsync", "-avs"], ["rsync", "-avzs"], ["rsync", "-a", "--rsync-path=env rsync"]],
    ids=" ".join,
)
def test_a_transfer_that_is_an_ordinary_command(routes_of, copier, shop, tmp_path):
    path = "$HOME/shop/site/people.csv" if copier[0] == "scp" else shop / "site/people.csv"

    def copy(user):
        route = routes_of(user).named
        return route.client.run(*copier, f"{route.destination}:{path}", tmp_path / user)

    refused, copied = copy("reader"), copy("keeper")
    assert refused.returncode != 0 and b"download" in refused.stderr
    assert not (tmp_path / "reader").exists() or (tmp_path / "reader").read_bytes() == b""
    assert (copied.returncode, copied.stderr) == (0, b"")
    assert (tmp_path / "keeper").read_bytes() == (shop / "site/people.csv").read_bytes()


def test_an_upload_by_a_wrapped_rsync_needs_no_download(routes_of, shop, remote):
    route = routes_of("sender").named
    done = route.client.run("rsync", "--rsync-path=/usr/bin/rsync", shop / "noise", f"{route.destination}:{remote}")
    assert (done.returncode, (remote / "noise").read_bytes()) == (0, (shop / "noise").read_bytes())


@pytest.mark.parametrize(("command", "kept"), [("tar cz site", "kept as size and hash"), ("git diff", "Bia,****")])
def test_an_exact_file_is_flagged_and_not_stored(bastion, run, command, kept, mark):
    done, end = run("keeper", f"{command} # {mark}"), ending(bastion, mark)
    assert (end["unmasked"], end["sha256"], end.get("masked")) == (True, hashlib.sha256(done.stdout).hexdigest(), None)
    assert kept in recorded(bastion, end)
    assert not any(b"111.444.777-35" in data for data in bastion.stored().values())


def test_a_refusal_is_logged(bastion, run, mark):
    run("reader", f"tar cz site # {mark}")
    end = ending(bastion, mark)
    assert (end["outcome"], "gzip" in end["reason"], "unmasked" in end) == ("failed", True, False)
    assert bastion.event("refusal", session=end["session"])["code"] == "unmaskable"


@pytest.mark.parametrize(("user", "target", "kept"), [("reader", "bare", True), ("doctor", "web-1", False)])
def test_where_nothing_is_hidden_nothing_is_refused(bastion, routes_of, shop, user, target, kept, mark):
    routes = routes_of(user, target=target)
    for command in ("tar cz site", "tar c site", "git diff"):
        routes.same_ssh(f"cd {shop}; {command}")
    routes.named.ssh(f"gzip -c {shop}/plain; echo AFTER$((6 * 7)) # {mark}")
    end = ending(bastion, mark)
    assert end["unmasked"] and ("AFTER42" in recorded(bastion, end)) == kept


@pytest.mark.parametrize("copier", [["scp"], ["scp", "-O"], ["rsync"]], ids=" ".join)
def test_a_download_is_flagged_and_an_upload_is_not(bastion, routes_of, copier, remote, tmp_path):
    route = routes_of("keeper").named
    (remote / "down").write_text(ROWS)
    route.client.run(*copier, f"{route.destination}:{remote}/down", tmp_path)
    route.client.run(*copier, tmp_path / "down", f"{route.destination}:{remote}/up")
    assert bastion.event("action.end", path=str(remote / "down"))["unmasked"]
    assert "unmasked" not in bastion.event("action.end", path=str(remote / "up"))


def test_a_forward_is_flagged(bastion, routes_of, echo, mark):
    routes_of("keeper").named.ssh(options=["-W", echo.address], input=mark.encode())
    assert bastion.event("action.end", received=len(mark))["unmasked"]


def test_sz_on_a_terminal_says_that_masking_altered_it(routes_of, shop, tmp_path):
    process = routes_of("keeper").named.start(f"sz -q {shop}/site/people.csv", options=["-tt"])
    receiver = subprocess.Popen(["rz", "-q"], stdin=process.stdout, stdout=process.stdin, cwd=tmp_path)
    try:
        assert any(b"masking altered this ZMODEM transfer" in line for line in process.stderr)
    finally:
        receiver.kill()
        receiver.wait()


def test_sz_in_a_shell_says_so_again_once_the_receiver_has_given_up(routes_of, shop, tmp_path):
    process = routes_of("keeper").named.start(options=["-tt"])
    process.stdin.write(f"sz -q {shop}/site/people.csv; exit 0\n".encode())
    assert subprocess.call(["rz", "-q"], stdin=process.stdout, stdout=process.stdin, cwd=tmp_path, timeout=DEADLINE)
    said = process.communicate(timeout=DEADLINE)[1]
    assert (said.count(b"masking altered this ZMODEM transfer"), process.returncode) == (2, 0)


MOSH = "new -i 127.0.0.1 -p {port} -- true"
KEY = re.compile(rb"MOSH CONNECT \d+ ([A-Za-z0-9/+]{22})")
# It waits so long for its client, in place of a minute.
BRIEFLY = "MOSH_SERVER_NETWORK_TMOUT=1 LC_ALL=C.UTF-8"


@pytest.mark.parametrize(
    ("user", "target"), [("reader", "web-1"), ("reader", "bare"), ("narrow", "web-1"), ("barred", "web-1")]
)
def test_mosh_needs_forward(routes_of, user, target):
    route = routes_of(user, target=target).named
    options = [f"--ssh=ssh -F {route.client.config}", "--experimental-remote-ip=remote", "--bind-server=127.0.0.1"]
    terminal = route.client.terminal("mosh", *options, route.destination)
    terminal.expect("needs forward")
    assert terminal.wait() != 0


@pytest.mark.parametrize("options", [[], ["-tt"]])
@pytest.mark.parametrize("before", ["", "printf '\\0\\1\\n';"])
def test_mosh_by_another_name_gives_no_key(routes_of, options, before):
    command = f"{before} m=mosh; {BRIEFLY} $m-server {MOSH.format(port=free_port())}"
    done = routes_of("reader", target="bare").named.ssh(command, options=options)
    assert done.returncode == 126 and b"forward" in done.stderr and not KEY.search(done.stdout)


def test_mosh_in_a_shell_gives_no_key_and_the_shell_goes_on(routes_of):
    terminal = routes_of("reader").named.shell()
    terminal.type(f"{BRIEFLY} mosh-server {MOSH.format(port=free_port())}\r")
    terminal.expect("key was withheld")
    terminal.type("echo ALIVE$((6 * 7))\r")
    terminal.expect("ALIVE42")
    assert b"MOSH CONNECT" in terminal.output and not KEY.search(terminal.output)


@pytest.mark.parametrize("target", ["web-1", "bare"])
def test_moshs_key_is_given_with_forward_and_never_stored(bastion, routes_of, target, mark):
    command = f"{BRIEFLY} mosh-server {MOSH.format(port=free_port())} # {mark}"
    key = KEY.search(routes_of("keeper", target=target).named.ssh(command, options=["-tt"]).stdout)[1]
    end = ending(bastion, mark)
    assert end["unmasked"] and "MOSH CONNECT" in recorded(bastion, end)
    assert not any(key[:12] in data for data in bastion.stored().values())
