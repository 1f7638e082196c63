"""The units, and the Dockerfile's build run inside their sandboxes. It needs root."""

import re
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import httpx
import psycopg
import pytest

from tests.deploy import confine, dockerfile
from tests.harness import postgres as pg
from tests.harness.bastion import POLICY, Bastion
from tests.harness.connector import Connector
from tests.harness.daemon import free_port, program
from tests.harness.waiting import DEADLINE, until

pytestmark = pytest.mark.slow
SERVER, CONNECTOR = (dockerfile.DEPLOY / f"systemd/bastion{name}.service" for name in ("", "-connector"))
CPF = "529.982.247-25"


def confined(unit, writable, *command):
    return ["unshare", "--mount", sys.executable, "-I", confine.__file__, *map(str, (unit, writable, *command))]


@pytest.fixture(scope="module")
def place():
    """`nobody` cannot enter pytest's own folders."""
    with tempfile.TemporaryDirectory(prefix="bastion-deploy-") as name:
        Path(name).chmod(0o755)
        yield Path(name)


@pytest.fixture(scope="module")
def installed(place):
    return dockerfile.build(place)


def owned_by_nobody(folder):
    folder.mkdir(0o700, parents=True)
    shutil.chown(folder, "nobody")
    return folder


@pytest.mark.parametrize("unit", [SERVER, CONNECTOR], ids=["server", "connector"])
def test_systemd_has_no_complaint_and_rates_the_unit_as_confined(unit, tmp_path):
    copy = tmp_path / unit.name
    copy.write_text(unit.read_text().replace("/opt/bastion", sys.prefix))
    for words in (["verify"], ["security", "--offline=true", "--threshold=16"]):
        done = subprocess.run([program("systemd-analyze"), *words, copy], capture_output=True, text=True)
        assert (done.returncode, done.stderr) == (0, ""), done.stdout


def test_sysusers_makes_the_servers_account(tmp_path):
    (tmp_path / "etc").mkdir()
    subprocess.run(["systemd-sysusers", f"--root={tmp_path}", SERVER.with_suffix(".sysusers")], check=True)
    assert [(tmp_path / "etc/passwd").read_text().partition(":")[0]] == confine.values(SERVER, "User")


@pytest.mark.parametrize(
    ("code", "status"),
    [
        ("os.nice(1); open('file', 'w')", 0),
        ("open('/tmp/bastion-confined', 'w')", 1),
        ("socket.socket(socket.AF_NETLINK, socket.SOCK_RAW)", 1),
        ("mmap.mmap(-1, 1, prot=mmap.PROT_WRITE | mmap.PROT_EXEC)", -signal.SIGSYS),
        ("os.chroot('.')", -signal.SIGSYS),
    ],
)
def test_the_sandbox_is_in_force(place, code, status):
    writable = owned_by_nobody(Path(tempfile.mktemp(dir=place)))
    command = confined(SERVER, writable, "/usr/bin/python3", "-c", f"import mmap, os, socket; {code}")
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == status, done.stderr


@pytest.mark.timeout(600)
def test_the_images_build_serves_in_the_units_sandboxes(place, installed, issuer, sshd, postgres):
    class Server(Bastion):
        def command(self, *words):
            return confined(SERVER, self.state, installed / "bin/bastion", "--config", self.config_file, *words)

    class Office(Connector):
        def command(self):
            return confined(CONNECTOR, self.key.parent, installed / "bin/bastion", "connector", "--config", self.file)

    shop, metrics = postgres.database(f"create table people as select '{CPF}' as cpf"), free_port()
    owned_by_nobody(place / "server/state")
    with closing(Server(place / "server", issuer)) as bastion, closing(Office(place / "office", "office")) as office:
        for path in (office.folder, office.key):
            shutil.chown(path, "nobody")
        by_name = {"address": f"localhost:{postgres.port}", "tls": "require", "ca_file": None}
        targets = {"web-1": sshd.target(via="office"), "shop": shop.target(**by_name)}
        database = {"command": ["echo", postgres.database().dsn(sslmode="require")]}
        config = {"workers": 2, "targets": targets, "connectors": {"office": {"keys": [office.public_key]}}}
        config["storage"] = {"database": database, "key": "0123456789abcdef" * 2}
        config["listen"] = pg.listener()["listen"] | {"metrics": f"127.0.0.1:{metrics}"}
        grants = [*POLICY["grant"], {"id": "shop", "groups": ["engineering"], "targets": ["shop"], "logins": ["app"]}]
        masks = [POLICY["mask"][0] | {"targets": ["*"]}]
        bastion.configure(config, POLICY | {"grant": grants, "mask": masks})
        sshd.trust(bastion.local("ca", "show", "targets"))
        bastion.start()
        office.aim(bastion).start(links=2)
        bastion.auditor, ana = bastion.user("rita"), bastion.user("ana")

        assert ana.ssh("-tt", "web-1@bastion", f"echo {CPF}").stdout.strip() == b"*" * len(CPF)
        with psycopg.connect(pg.by_listener(bastion, "shop", pg.token(ana, "shop"))) as connection:
            assert connection.execute("select cpf from people").fetchall() == [("*" * len(CPF),)]
        bastion.event("transcript")
        assert bastion.http.get("/static/player/asciinema-player.min.js").status_code == 200
        assert bastion.local("reload") == "reloaded\n"
        office.reload()

        def scraped():
            return httpx.get(f"http://127.0.0.1:{metrics}/metrics", trust_env=False, timeout=DEADLINE).text

        until(lambda: 'process_resident_memory_bytes{worker="1"}' in scraped())
        watched = set(re.findall(r"bastion_\w+", (dockerfile.DEPLOY / "prometheus/alerts.yaml").read_text()))
        assert watched <= set(re.findall(r"^\w+", scraped(), re.MULTILINE))
        assert (office.daemon.stop(), bastion.stop()) == (0, 0)
        assert "ERROR" not in bastion.log + office.log
        assert bastion.run("audit", "verify").returncode == 0
