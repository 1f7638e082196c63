"""Each verb opens what it names and no more, and `objects` hold however a path is spelled."""

import pytest

pytestmark = pytest.mark.sample(5)

COPIERS = [["scp"], ["scp", "-O"], ["rsync"]]
SECRET = b"not for this user\n"
each_copier = pytest.mark.parametrize("copier", COPIERS, ids=" ".join)


def assert_refused(done, word):
    assert done.returncode != 0
    assert b"bastion: " in done.stderr and word.encode() in done.stderr, done.stderr
    assert SECRET not in done.stdout


@pytest.fixture
def local(tmp_path):
    (tmp_path / "file").write_bytes(b"local\n")
    return tmp_path / "file"


@pytest.fixture
def public(sshd, mark):
    (sshd.home / "public" / mark).mkdir()
    return sshd.home / "public" / mark


@pytest.fixture
def private(sshd, mark):
    (sshd.home / "private" / mark).mkdir()
    (sshd.home / "private" / mark / "secret").write_bytes(SECRET)
    return sshd.home / "private" / mark


def test_exec_does_not_give_a_shell(routes_of, way):
    route = getattr(routes_of("runner"), way)
    assert route.ssh("echo o").stdout == b"o\n"
    assert_refused(route.ssh(options=["-tt"], input=b"exit\n"), "shell")


def test_shell_does_not_give_exec(bastion, routes_of, way, remote):
    route = getattr(routes_of("visitor"), way)
    assert route.ssh(input=b"echo o\n", options=["-T"]).stdout == b"o\n"
    assert_refused(route.ssh(f"touch {remote}/ran"), "exec")
    assert not (remote / "ran").exists()
    assert bastion.event("action", text=f"touch {remote}/ran")["decision"] == "deny"


def test_a_rule_stops_a_command(bastion, route, remote):
    assert_refused(route.ssh(f"touch {remote}/denied"), "no-touch")
    assert not (remote / "denied").exists()
    assert bastion.event("action", text=f"touch {remote}/denied")["rules"] == ["no-touch"]


@each_copier
@pytest.mark.parametrize("user", ["operator", "downloader"])
def test_upload_needs_its_verb(routes_of, user, copier, local, remote):
    route = routes_of(user).named
    assert_refused(route.client.run(*copier, local, f"{route.destination}:{remote}/"), "upload")
    assert list(remote.iterdir()) == []


@each_copier
@pytest.mark.parametrize("user", ["operator", "uploader"])
def test_download_needs_its_verb(routes_of, user, copier, local, private):
    route = routes_of(user).jump
    assert_refused(route.client.run(*copier, f"{route.destination}:{private}/secret", local), "download")
    assert local.read_bytes() == b"local\n"


@pytest.mark.parametrize(
    ("user", "program", "verb"),
    [("uploader", "git-upload-pack", "download"), ("downloader", "git-receive-pack", "upload")],
)
def test_git_needs_the_verb_of_its_direction(routes_of, user, program, verb, remote):
    assert_refused(routes_of(user).named.ssh(f"{program} '{remote}'"), verb)


@pytest.mark.parametrize("change", ["rm secret", "rename secret b", "chmod 777 secret", "mkdir d", "ln secret b"])
def test_download_changes_nothing(routes_of, change, private):
    route, before = routes_of("downloader").named, (private / "secret").stat()
    batch = f"cd {private}\n{change}\n".encode()
    assert_refused(route.client.run("sftp", "-b", "-", route.destination, input=batch), "upload")
    assert [(path.name, path.stat().st_mode) for path in private.iterdir()] == [("secret", before.st_mode)]


def test_download_does_not_let_rsync_remove_what_it_sent(routes_of, private, local):
    route = routes_of("downloader").named
    done = route.client.run("rsync", "--remove-source-files", f"{route.destination}:{private}/secret", local)
    assert_refused(done, "upload")
    assert (private / "secret").exists()


@each_copier
def test_objects_allow_what_they_name(routes_of, way, copier, local, public):
    route = getattr(routes_of("publisher"), way)
    assert route.client.run(*copier, local, f"{route.destination}:public/{public.name}/").returncode == 0
    back = route.client.run(*copier, f"{route.destination}:{public}/file", local.with_name("back"))
    assert (back.returncode, local.with_name("back").read_bytes()) == (0, b"local\n")


@each_copier
@pytest.mark.parametrize("spelling", ["{private}", "{public}/../../private/{name}", "{public}/link"])
def test_objects_refuse_the_rest(routes_of, copier, spelling, local, public, private):
    route = routes_of("publisher").named
    (public / "link").symlink_to(private)
    folder = f"{route.destination}:" + spelling.format(public=public, private=private, name=private.name)
    assert_refused(route.client.run(*copier, f"{folder}/secret", local), "download")
    assert_refused(route.client.run(*copier, local, f"{folder}/"), "upload")
    assert (local.read_bytes(), list(private.iterdir())) == (b"local\n", [private / "secret"])


@pytest.mark.parametrize("copier", [["scp", "-r"], ["scp", "-O", "-r"], ["rsync", "-rL"]], ids=" ".join)
def test_a_tree_copy_does_not_follow_a_link_out(routes_of, copier, public, private, tmp_path):
    route = routes_of("publisher").named
    (public / "link").symlink_to(private / "secret")
    route.client.run(*copier, f"{route.destination}:{public}", tmp_path)
    assert SECRET not in [path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()]


def test_an_upload_does_not_follow_a_link_to_a_file_yet_to_be(routes_of, local, public, private):
    route = routes_of("publisher").named
    (public / "link").symlink_to(private / "new")
    assert_refused(route.client.run("scp", local, f"{route.destination}:{public}/link"), "upload")
    assert not (private / "new").exists()


def test_rsync_does_not_write_through_a_link_below_its_destination(routes_of, public, private, tmp_path):
    route = routes_of("publisher").named
    (public / "link").symlink_to(private)
    (tmp_path / "link").mkdir()
    (tmp_path / "link/new").touch()
    copy = ["rsync", "-R", "--no-implied-dirs", "link/new", f"{route.destination}:{public}"]
    done = route.client.run(*copy, cwd=tmp_path)
    assert not (private / "new").exists()
    assert_refused(done, "upload")


def test_rsync_does_not_read_through_a_link_named_after_a_dot(routes_of, public, private, tmp_path):
    route = routes_of("publisher").named
    (public / "link").symlink_to(private)
    assert_refused(route.client.run("rsync", "-rR", f"{route.destination}:{public}/./link/", tmp_path), "download")


def test_git_does_not_follow_a_link_out_by_a_repositorys_short_name(routes_of, public, private):
    route = routes_of("publisher").named
    for folder in (private, public / "own"):
        assert route.client.run("git", "init", "--bare", folder / "shop.git").returncode == 0
    (public / "shop.git").symlink_to(private / "shop.git")
    assert route.client.run("git", "ls-remote", f"{route.destination}:{public}/own/shop").returncode == 0
    assert_refused(route.client.run("git", "ls-remote", f"{route.destination}:{public}/shop"), "download")


def test_a_refused_file_does_not_end_an_sftp_session(routes_of, public, private, local):
    route = routes_of("publisher").jump
    batch = f"-rename {private}/secret {public}/a\n-ln {private}/secret {public}/b\nput {local} {public}\n"
    done = route.client.run("sftp", "-b", "-", route.destination, input=batch.encode())
    assert (done.returncode, done.stderr.count(b"bastion: ")) == (0, 2)
    assert list(public.iterdir()) == [public / "file"]


@pytest.mark.parametrize(
    "command",
    [
        "scp -t . ; {touch}",
        "scp -t . && {touch}",
        "scp -f x | {touch}",
        "scp -t .\n{touch}",
        "scp -f $({touch})",
        'scp -f "`{touch}`"',
        "scp -f x > {file}",
        "scp -S /bin/true -t .",
        "scp -f <({touch})",
        "X=1 scp -t .",
        "./scp -t .",
        "rsync --server --sender . x; {touch}",
        "rsync --server --log-file={file} . .",
        "rsync --server --daemon .",
        "rsync --server -se.LsfxCIvu",
        "rsync -e '{touch}' a b:c",
        "git-upload-pack 'x'; {touch}",
        "git-upload-pack 'x'$({touch})",
        "git -c core.pager='{touch}' upload-pack x",
        "git-receive-pack --help",
    ],
)
def test_nothing_rides_on_a_transfer_command(routes_of, command, remote):
    file = remote / "ran"
    assert_refused(routes_of("courier").named.ssh(command.format(touch=f"touch {file}", file=file)), "exec")
    assert not file.exists()


def test_a_transfer_command_with_a_rider_is_masked_like_any_other(routes):
    done = routes.named.ssh("scp -t . </dev/null >/dev/null; echo 529.982.247-25")
    assert done.stdout == b"*" * 14 + b"\n"


def test_variables_do_not_ride_on_a_transfer(start_bastion, start_sshd):
    sshd = start_sshd(AcceptEnv="*")
    grant = {"id": "up", "users": ["ana"], "targets": ["web-1"], "logins": ["deploy"], "verbs": ["upload"]}
    bastion = start_bastion({"targets": {"web-1": sshd.target()}}, {"grant": [grant]})
    sshd.trust(bastion.local("ca", "show", "targets"))
    (sshd.home / ".bashrc").write_text('echo "=$BASH_ENV=$LC_TEST=" > seen\n')
    done = bastion.user().ssh("-o", "SetEnv=BASH_ENV=x LC_TEST=y", "deploy@web-1", "scp -t .")
    assert (done.stdout, (sshd.home / "seen").read_text()) == (b"\0", "==y=\n")
