"""Files pass byte for byte with each stock tool, and the log says which ones did."""

import hashlib
import os

import pytest

from tests.protocols.ssh.ansible import play

pytestmark = pytest.mark.sample(3)

COPIERS = {"scp": ["scp", "-rp"], "scp -O": ["scp", "-O", "-rp"], "rsync": ["rsync", "-a"]}
FILES = {
    "empty": b"",
    "customers.csv": b"name,cpf\nAna,529.982.247-25\n",
    "a name, ação": b"text\r\n\0\x01C0644 1 x\n",
    "deep/er/blob": os.urandom(3_000_000),
}


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def tree(tmp_path):
    for name, data in FILES.items():
        (tmp_path / "tree" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "tree" / name).write_bytes(data)
    return tmp_path / "tree"


def succeeds(done):
    assert (done.returncode, done.stderr) == (0, b"")
    return done.stdout


def assert_logged(bastion, user, path, data):
    end = bastion.event("action.end", user=user, path=str(path))
    assert (end["outcome"], end["size"], end["sha256"]) == ("ok", len(data), hashlib.sha256(data).hexdigest())


@pytest.mark.parametrize("tool", COPIERS)
def test_push_and_pull_with_one_verb_each(bastion, routes_of, way, tool, tree, remote, tmp_path):
    up, down = (getattr(routes_of(user), way) for user in ("uploader", "downloader"))
    succeeds(up.client.run(*COPIERS[tool], tree, f"{up.destination}:{remote}/"))
    assert contents(remote / "tree") == FILES
    (tmp_path / "back").mkdir()
    succeeds(down.client.run(*COPIERS[tool], f"{down.destination}:{remote}/tree", tmp_path / "back"))
    assert contents(tmp_path / "back/tree") == FILES
    if tool != "rsync":
        for name, data in FILES.items():
            assert_logged(bastion, "uploader", remote / "tree" / name, data)
            assert_logged(bastion, "downloader", remote / "tree" / name, data)


@pytest.mark.parametrize("protocol", [[], ["-O"]])
def test_a_copy_under_a_new_name_is_logged_by_that_name(bastion, route, protocol, tree, remote):
    succeeds(route.client.run("scp", *protocol, tree / "customers.csv", f"{route.destination}:{remote}/new"))
    assert_logged(bastion, "ana", remote / "new", FILES["customers.csv"])


@pytest.mark.parametrize("protocol", [[], ["-O"]])
def test_scp_failures_are_the_hosts_own(routes, protocol, tree, remote):
    def push(route):
        return route.client.run("scp", *protocol, tree / "empty", f"{route.destination}:{remote}/no/such")

    def pull(route):
        return route.client.run("scp", *protocol, f"{route.destination}:{remote}/missing", tree)

    assert routes.same(push).returncode == routes.same(pull).returncode == 1


def test_legacy_scp_expands_a_glob_on_the_host(routes_of, way, remote, tmp_path):
    route = getattr(routes_of("downloader"), way)
    for name in ("a.log", "b.log", "c.txt"):
        (remote / name).write_text(name)
    succeeds(route.client.run("scp", "-O", f"{route.destination}:~/{remote.name}/*.log", tmp_path))
    assert contents(tmp_path) == {"a.log": b"a.log", "b.log": b"b.log"}


@pytest.mark.slow
def test_an_sftp_batch(routes, tree, remote, tmp_path):
    batch = f"""cd {remote.name}
        pwd
        mkdir d
        put {tree}/deep/er/blob d/one
        rename d/one d/two
        ln -s two d/link
        cp d/two d/three
        chmod 600 d/two
        ls -1 d
        get d/link {tmp_path}/back
        -get missing
        rm d/*
        rmdir d
    """

    def case(route):
        done = route.client.run("sftp", "-b", "-", route.destination, input=batch.encode())
        assert (tmp_path / "back").read_bytes() == FILES["deep/er/blob"]
        (tmp_path / "back").unlink()
        return done

    done = routes.same(case)
    assert done.returncode == 0
    assert b"d/link\nd/three\nd/two\n" in done.stdout


def test_sftp_resumes_in_both_directions(route, tree, remote, tmp_path):
    data = FILES["deep/er/blob"]
    for part in (remote / "blob", tmp_path / "back"):
        part.write_bytes(data[:1_000_001])
    batch = f"reput {tree}/deep/er/blob {remote}/blob\nreget {remote}/blob {tmp_path}/back\n"
    succeeds(route.client.run("sftp", "-b", "-", route.destination, input=batch.encode()))
    assert (remote / "blob").read_bytes() == (tmp_path / "back").read_bytes() == data


def test_rsync_sends_differences_and_deletes(routes_of, way, tree, remote):
    route = getattr(routes_of("courier"), way)
    command = ["rsync", "-azc", "--delete", "--exclude=*.tmp", f"{tree}/", f"{route.destination}:{remote}"]
    succeeds(route.client.run(*command))
    (tree / "empty").unlink()
    (tree / "deep/er/blob").write_bytes(b"new" + FILES["deep/er/blob"])
    succeeds(route.client.run(*command))
    assert contents(remote) == contents(tree)


def test_git_pushes_and_clones_without_exec(routes_of, way, tree, remote, tmp_path):
    route = getattr(routes_of("courier"), way)
    url = f"{route.destination}:{remote}/shop.git"

    def git(*words):
        author = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
        return succeeds(route.client.run("git", *author, *words, cwd=tree))

    git("init", "-q", "--bare", "-b", "main", remote / "shop.git")
    git("init", "-q", "-b", "main")
    git("add", ".")
    git("commit", "-qm", "Start")
    git("push", "-q", url, "main")
    git("clone", "-q", url, tmp_path / "clone")
    assert git("-C", tmp_path / "clone", "log") == git("log")
    assert FILES.items() <= contents(tmp_path / "clone").items()


@pytest.mark.slow
@pytest.mark.parametrize("pipelining", ["0", "1"])
def test_ansible(route, pipelining, tree, remote, tmp_path):
    tasks = [{"ping": {}}, {"copy": {"src": str(tree / "deep/er/blob"), "dest": str(remote / "blob")}}]
    done = play(route, tasks, pipelining, remote, tmp_path)
    assert done.returncode == 0, done.stdout.decode()
    assert b"transfer mechanism failed" not in done.stderr
    assert (remote / "blob").read_bytes() == FILES["deep/er/blob"]
