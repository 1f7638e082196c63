"""A mask that a user was shown reaches no file on a host, by any way in. Each is checked on the file itself."""

import gzip
import io
import random
import re
import shlex
import tempfile
import zipfile
from pathlib import Path

import paramiko
import pytest

from tests.harness.waiting import DEADLINE, until
from tests.protocols.ssh.ansible import play

pytestmark = pytest.mark.sample(6)

STYLES = ("redact", "partial", "token")
TRUE = b"[db]\nurl = postgres://app:Tr0ub4dor-3x@db/shop\nowner = 529.982.247-25\nworkers = 4\n"
OWN_STARS = b"/************\n * C ***\n ************/\n*/5 * * * * job\n**bold** ***both***\n%b\n" % (b"*" * 14)
FILLER = b"# a line of a long file\n" * 60_000
USERS = {user: ["staff"] for user in ("ana", "bruno", "late", "restarted")} | {"rita": ["security"]}
VERBS = ["shell", "exec", "upload", "download"]
POLICY = {
    "roles": {"auditor": ["security"]},
    "grant": [{"id": "all", "groups": ["staff"], "targets": STYLES, "logins": ["deploy", "guest"], "verbs": VERBS}],
    "mask": [{"id": style, "targets": [style], "detect": ["cpf", "secret"], "style": style} for style in STYLES],
}
COPIERS = [["scp"], ["scp", "-O"], ["rsync", "-I"], ["rsync", "-Iz"], ["rsync", "-I", "--inplace"]]
each_copier = pytest.mark.parametrize("copier", COPIERS, ids=" ".join)
each_style = pytest.mark.parametrize("style", STYLES)


@pytest.fixture(scope="module")
def bastion(start_module_bastion, sshd):
    server = start_module_bastion({"targets": dict.fromkeys(STYLES, sshd.target())}, POLICY, users=USERS)
    server.auditor = server.user("rita")
    return server


@pytest.fixture(scope="module")
def clients():
    return {}


@pytest.fixture
def style():
    return "redact"


@pytest.fixture
def route(routes_of, style):
    return routes_of("ana", target=style).named


@pytest.fixture
def conf(remote):
    (remote / "app.conf").write_bytes(TRUE)
    return remote / "app.conf"


@pytest.fixture
def masked(route, conf):
    """The file as it was read on another connection, and then edited."""
    shown = route.ssh(f"cat {conf}").stdout
    assert b"Tr0ub4dor" not in shown
    return shown.replace(b"workers = 4", b"workers = 8")


def copy(route, copier, data, path, tmp_path):
    (tmp_path / "local").write_bytes(data)
    return route.client.run(*copier, tmp_path / "local", f"{route.destination}:{path}")


def assert_refused(done, conf):
    assert done.returncode != 0 and b"holds a mask" in done.stderr, done.stderr
    assert conf.read_bytes() == TRUE


@each_style
@pytest.mark.parametrize("edit", ["s/= 4/= 8/", "s/@db/@db2/; /owner/d", "s/app:/web:/; /owner/d"])
def test_a_pipeline(route, conf, edit):
    ssh = shlex.join(route.client.command("ssh", route.destination))
    done = route.client.run("sh", "-c", f"{ssh} cat {conf} | sed '{edit}' | {ssh} 'cat > {conf}'")
    assert_refused(done, conf)
    assert b"line 2 of standard input" in done.stderr and b"reveal" in done.stderr


def test_a_writer_that_starts_before_any_mask_is_shown(bastion, routes_of, conf):
    route = routes_of("late", target="redact").named
    writer = route.start(f"cat > {conf}")
    bastion.event("action", user="late")
    said = writer.communicate(route.ssh(f"cat {conf}").stdout, timeout=DEADLINE)[1]
    assert (writer.returncode, b"was not started" in said, conf.read_bytes()) == (126, True, TRUE)


@pytest.mark.parametrize(
    "command", ["tee {}", "dd of={}", "sh -c 'cat > {}'", "cp /dev/stdin {}", "exec 3> {}; cat >&3"]
)
def test_other_commands(route, conf, masked, command):
    assert_refused(route.ssh(command.format(conf), input=FILLER[:900_000] + masked), conf)


@pytest.mark.parametrize("flag", ["", "z", "j", "J"])
def test_an_archive(route, conf, masked, flag, tmp_path):
    (tmp_path / conf.name).write_bytes(masked)
    archive = route.client.run("tar", f"c{flag}", conf.name, cwd=tmp_path).stdout
    assert_refused(route.ssh(f"tar x{flag} -C {conf.parent}", input=archive), conf)


def test_a_file_that_powershell_saved_as_utf16(route, conf, masked, tmp_path):
    assert_refused(copy(route, ["scp"], masked.decode().encode("utf-16"), conf, tmp_path), conf)
    honest = OWN_STARS.decode().encode("utf-16")
    assert (copy(route, ["scp"], honest, conf, tmp_path).returncode, conf.read_bytes()) == (0, honest)


@pytest.mark.parametrize("option", ["-s", "--rsync-path=cd / && rsync"])
def test_an_rsync_that_is_an_ordinary_command_may_not_compress(route, conf, masked, option, tmp_path):
    done = copy(route, ["rsync", "-Iz", option], masked, conf, tmp_path)
    assert (done.returncode != 0, b"Leave out -z" in done.stderr, conf.read_bytes()) == (True, True, TRUE)
    assert_refused(copy(route, ["rsync", "-I", option], masked, conf, tmp_path), conf)
    done = route.client.run("rsync", "-Iz", option, f"{route.destination}:{conf}", tmp_path / "back")
    assert (done.returncode, (tmp_path / "back").read_bytes()) == (0, TRUE)
    assert (copy(route, ["rsync", "-I", option], OWN_STARS, conf, tmp_path).returncode, conf.read_bytes()) == (
        0,
        OWN_STARS,
    )


def test_rsync_may_not_choose_a_compression_that_cannot_be_read(route, conf, masked, tmp_path):
    done = copy(route, ["rsync", "-I", "--zc=zstd"], masked, conf, tmp_path)
    assert (done.returncode != 0, b"--compress-choice" in done.stderr, conf.read_bytes()) == (True, True, TRUE)
    done = route.client.run("rsync", "-I", "--zc=zstd", f"{route.destination}:{conf}", tmp_path / "back")
    assert (done.returncode, (tmp_path / "back").read_bytes()) == (0, TRUE)


def test_a_mask_that_is_quoted_for_a_shell(route, conf, masked):
    quoted = b" ".join(re.sub(rb"(\W)", rb"\\\1", line) or b"''" for line in masked.splitlines()).decode()
    assert_refused(route.ssh(f"printf '%s\\n' {quoted} > {conf}"), conf)
    assert_refused(route.ssh("sh", input=f"printf '%s\\n' {quoted} > {conf}\n".encode()), conf)


def test_a_zip(route, conf, masked, tmp_path):
    with zipfile.ZipFile(archive := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as packed:
        packed.writestr("first", "plain " * 100)
        packed.writestr(conf.name, masked + b"\n" * 500)
    assert_refused(copy(route, ["scp"], archive.getvalue(), conf, tmp_path), conf)


def test_a_late_refusal_is_no_clean_end(routes_of, masked):
    # As guest, since sshd does not signal root's commands. That login cannot reach the tests' own folders.
    route = routes_of("ana", target="redact", login="guest").named
    with tempfile.TemporaryDirectory() as name:
        (folder := Path(name)).chmod(0o777)
        done = route.ssh(f"cd {folder}; trap 'touch over' EXIT; cat > new && mv new old", input=FILLER + masked)
        assert done.returncode == 126 and b"may be incomplete" in done.stderr
        until((folder / "over").exists, "the command to end")
        assert not (folder / "old").exists() and b"*" not in (folder / "new").read_bytes()


def test_stars_that_are_cut_from_what_follows_do_not_arrive(route, conf, masked):
    cut = masked.index(b"db/")
    process = route.start(f"echo ready; cat >> {conf}")
    assert process.stdout.readline() == b"ready\n"
    process.stdin.write(masked[:cut])
    assert (process.wait(DEADLINE), b"app:*" in conf.read_bytes()) == (126, False)


def test_a_command_with_silent_input_runs(route, masked, conf):
    for command in (
        f"cat {conf} > {conf}.old",
        f"echo x | tee {conf}.new",
        f"tar cf {conf}.tar {conf}; tar xf {conf}.tar -O",
    ):
        assert route.start(command).wait(20) == 0


@pytest.mark.parametrize("command", ["cat > {path} <<'EOF'\n{text}EOF", "printf %s '{text}' > {path}"])
def test_the_command_itself(route, conf, masked, command):
    done = route.ssh(command.format(path=conf, text=masked.decode()))
    assert_refused(done, conf)
    assert b"of the command" in done.stderr


def test_a_masked_name_is_not_run_as_a_glob(route, remote):
    for name in ("529.982.247-25.pdf", "other.pdf"):
        (remote / name).touch()
    name = route.ssh(f"ls {remote}").stdout.decode().split()[0]
    assert route.ssh(f"cd {remote}; rm {name}").returncode == 126
    assert len(list(remote.iterdir())) == 2


@pytest.mark.parametrize("padding", [b"", b"# filler\n" * 2000], ids=["short", "long"])
def test_a_paste_is_dropped_and_the_shell_goes_on(route, conf, masked, padding):
    terminal = route.shell()
    terminal.type((b"cat > %b <<'EOF'\n%b%bEOF\n" % (bytes(conf), masked, padding)).replace(b"\n", b"\r"))
    terminal.expect("That paste was dropped")
    terminal.type("echo '***' ALIVE$((6 * 7))\r")
    terminal.expect("*** ALIVE42")
    assert conf.read_bytes() == TRUE and b"filler" not in terminal.output


def test_a_bracketed_paste_that_is_dropped_is_closed(route, conf, masked):
    terminal = route.shell()
    terminal.type("bind 'set enable-bracketed-paste on'; echo ON$((6 * 7))\r")
    terminal.expect("ON42")
    terminal.type("echo BEGUN$((6 * 7))\r\x1b[200~: the first packet")
    terminal.expect("BEGUN42")
    terminal.type(masked + b"\x1b[201~")
    terminal.expect("That paste was dropped")
    terminal.type("; echo ALIVE$((6 * 7))\r")
    terminal.expect("ALIVE42")


@pytest.mark.parametrize("shell", [False, True])
def test_input_that_is_piped_to_a_terminal(route, conf, masked, shell):
    command, data = ([], b"cat > %b\n%b" % (bytes(conf), masked)) if shell else ([f"cat > {conf}"], masked)
    assert_refused(route.ssh(*command, options=["-tt"], input=data), conf)


@each_style
@each_copier
def test_a_copy(route, copier, conf, masked, tmp_path):
    assert_refused(copy(route, copier, masked, conf, tmp_path), conf)


@each_copier
def test_a_copy_with_the_mask_far_in(route, copier, conf, masked, tmp_path):
    assert_refused(copy(route, copier, FILLER[:1_000_000] + masked + FILLER, conf, tmp_path), conf)


@each_copier
def test_a_refused_copy_leaves_no_new_file(route, copier, conf, masked, tmp_path):
    assert_refused(copy(route, copier, masked, conf.with_name("new"), tmp_path), conf)
    until(lambda: list(conf.parent.iterdir()) == [conf], "only the old file")


@pytest.mark.parametrize("copier", COPIERS[:2], ids=" ".join)
def test_a_copy_that_is_refused_late_says_so(route, copier, conf, masked, tmp_path):
    done = copy(route, copier, FILLER + masked, conf, tmp_path)
    assert done.returncode != 0 and b"may be incomplete" in done.stderr and b"***" not in conf.read_bytes()


@each_style
def test_sftp_goes_on_after_a_refusal(bastion, route, conf, masked, tmp_path):
    (tmp_path / "bad").write_bytes(masked)
    (tmp_path / "good").write_bytes(b"short\n")
    conf.with_name("other").write_bytes(TRUE)
    batch = f"-put {tmp_path}/bad {conf}\nput {tmp_path}/good {conf.parent}/other\n"
    done = route.client.run("sftp", "-b", "-", route.destination, input=batch.encode())
    assert (done.returncode, done.stderr.count(b"bastion: ")) == (0, 1)
    assert (conf.read_bytes(), conf.with_name("other").read_bytes()) == (TRUE, b"short\n")
    assert bastion.event("action.end", path=str(conf))["outcome"] == "failed"


@pytest.fixture
def sftp(route, connect, masked):
    with connect(route) as transport, paramiko.SFTPClient.from_transport(transport) as client:
        yield client


def test_paramiko_hears_of_a_refusal(sftp, conf, masked):
    with pytest.raises(PermissionError, match="holds a mask"):
        sftp.putfo(io.BytesIO(masked), str(conf))
    with pytest.raises(PermissionError, match="holds a mask"), sftp.open(str(conf), "w") as file:
        file.write(b"a good line\n")
        file.write(masked.splitlines()[2])
    assert conf.read_bytes() == TRUE


def test_held_writes_are_seen_by_whatever_comes_next(sftp, conf):
    with sftp.open(str(conf), "w+") as file:
        file.write(b"one")
        assert (file.stat().st_size, conf.read_bytes()) == (3, b"one")
    with sftp.open(str(conf), "w+") as file:
        file.write(b"2")
        file.seek(0)
        assert file.read() == b"2"
    with sftp.open(str(conf), "a") as file:
        file.write(b"3")
        assert sftp.stat(str(conf)).st_size == 2
    with sftp.open(str(conf), "w") as file:
        file.utime((1000, 1000))
    assert (conf.read_bytes(), conf.stat().st_mtime) == (b"", 1000)


@pytest.mark.parametrize("copier", COPIERS[:2], ids=" ".join)
@pytest.mark.parametrize("path", ["no/such/file", "/dev/full", "/proc/version"])
def test_the_hosts_own_errors_reach_the_client(route, masked, copier, path, tmp_path):
    done = copy(route, copier, b"honest\n", path, tmp_path)
    assert done.returncode == 1 and b"mask" not in done.stderr and done.stderr


@pytest.mark.parametrize("copier", [*COPIERS, ["ssh"]], ids=" ".join)
def test_honest_uploads_pass(routes_of, route, copier, conf, masked, tmp_path):
    noise = random.Random(2).randbytes(2_500_000)
    other = routes_of("bruno", target="redact").named
    for who, data in [
        (route, noise),
        (route, OWN_STARS),
        (route, gzip.compress(TRUE)),
        (route, TRUE),
        (route, b""),
        (other, masked),
    ]:
        done = who.ssh(f"cat > {conf}", input=data) if copier == ["ssh"] else copy(who, copier, data, conf, tmp_path)
        assert (done.returncode, done.stderr, conf.read_bytes() == data) == (0, b"", True)


RSYNCS = [
    "-zP",
    "-z --link-dest=..",
    "",
    "-z",
    "-zz",
    "-zc -X",
    "--protocol=29",
    "-z --protocol=29",
    "-z --checksum-choice=md5",
    "-z --compress-level=0",
]


@pytest.mark.parametrize("options", RSYNCS)
def test_rsync_sends_differences_of_a_tree(route, options, remote, masked, tmp_path):
    rng, tree = random.Random(3), tmp_path / "tree"
    lines = b"".join(b"%d\n" % rng.getrandbits(60) for _ in range(9000))
    files = {f"{number % 3}/{number}": rng.randbytes(rng.choice([0, 9, 70_000])) for number in range(12)}

    def push(middle):
        for name, data in (files | {"2/z.conf": lines + middle + lines[::-1]}).items():
            (tree / name).parent.mkdir(parents=True, exist_ok=True)
            (tree / name).write_bytes(data)
        return route.client.run("rsync", "-aI", *options.split(), tree, f"{route.destination}:{remote}")

    for middle in (b"", TRUE):
        done = push(middle)
        assert (done.returncode, done.stderr) == (0, b"")
    assert b"holds a mask" in push(masked).stderr
    assert (remote / "tree/2/z.conf").read_bytes() == lines + TRUE + lines[::-1]
    assert {name: (remote / "tree" / name).read_bytes() for name in files} == files


def test_a_restart_forgets_nothing(bastion, routes_of, conf):
    route = routes_of("restarted", target="partial").named
    shown = route.ssh(f"cat {conf}").stdout
    bastion.restart()
    assert_refused(route.ssh(f"cat > {conf}", input=shown), conf)


@pytest.mark.slow
@pytest.mark.parametrize("style", ["redact", "partial", "token"])
@pytest.mark.parametrize("pipelining", ["0", "1"])
def test_ansible(route, pipelining, conf, remote, tmp_path):
    (tmp_path / "conf.j2").write_text("{{ read.stdout }}\n")
    writes = [
        {"copy": {"content": "{{ read.stdout | replace('= 4', '= 8') }}", "dest": str(conf)}},
        {"template": {"src": str(tmp_path / "conf.j2"), "dest": str(conf)}},
        {"lineinfile": {"path": str(conf), "regexp": "^owner", "line": "{{ read.stdout_lines[2] }}"}},
    ]
    tasks = [
        {"command": f"cat {conf}", "register": "read"},
        *(write | {"ignore_errors": True, "ignore_unreachable": True} for write in writes),
        {"lineinfile": {"path": str(conf), "regexp": "^workers", "line": "workers = 8"}},
    ]
    done = play(route, tasks, pipelining, remote, tmp_path)
    assert conf.read_bytes() == TRUE.replace(b"= 4", b"= 8"), done.stdout.decode()
    assert b"ignored=3" in done.stdout and done.stdout.count(b"holds a mask") >= 3, done.stdout.decode()
