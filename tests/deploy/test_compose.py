"""Compose reads the file. Then its services run as plain processes, with loopback addresses for the containers'."""

import json
import os
import random
import shutil
import socket
import ssl
import subprocess
import sys
import tomllib
from contextlib import ExitStack, closing
from pathlib import Path

import boto3
import httpx
import pytest

from tests.deploy.dockerfile import DEPLOY, ROOT
from tests.harness import s3
from tests.harness.bastion import POLICY, Bastion
from tests.harness.daemon import Daemon, free_port, listening, program
from tests.harness.waiting import DEADLINE, until

CPF = "529.982.247-25"
SOCKETS = Path("/tmp")
FRONT = "172.30.90."
# A PROXY v2 header that names no client, as an AWS NLB's health check begins.
NO_CLIENT = b"\r\n\r\n\0\r\nQUIT\n\x20\0\0\0"


@pytest.fixture
def folder(tmp_path):
    copy = shutil.copytree(DEPLOY / "compose", tmp_path / "compose", ignore=shutil.ignore_patterns("secrets"))
    subprocess.run([copy / "make-secrets"], check=True)
    return copy


def model(folder):
    command = [ROOT / ".heavy/deploy/bin/docker-compose", "config", "--format=json"]
    done = subprocess.run(command, cwd=folder, env={"HOME": str(folder)}, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout)


@pytest.mark.heavy
def test_compose_takes_the_file_and_what_it_mounts_exists(folder):
    read = model(folder)
    services = read["services"].values()
    mounts = [each["source"] for service in services for each in service["volumes"] if each["type"] == "bind"]
    assert all(map(os.path.exists, mounts + [secret["file"] for secret in read["secrets"].values()]))
    assert {port["host_ip"] for service in services for port in service.get("ports", ())} == {"127.0.0.1"}
    subprocess.run([program("haproxy"), "-c", "-f", folder / "haproxy.cfg"], check=True)


def test_secrets_are_private_and_never_replaced(folder):
    key = (folder / "secrets/master-key").read_text()
    assert (folder / "secrets").stat().st_mode & 0o077 == 0
    assert subprocess.run([folder / "make-secrets"]).returncode == 1
    assert (folder / "secrets/master-key").read_text() == key


def start_store(stack, folder, services):
    """Returns its endpoint, once the service `bucket` has run."""
    ports = {
        f"{part}.port{kind}": free_port() for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")
    }
    words = [word.replace("0.0.0.0", "127.0.0.1").replace("/run/", "") for word in services["s3"]["command"]]
    words += [f"-{key}={value}" for key, value in ports.items()]
    # The image's entry point gives these.
    words += ["-dir=data", "-volume.max=0", "-master.volumeSizeLimitMB=64"]
    (folder / "data").mkdir()
    stack.callback(
        lambda: [path.unlink() for port in ports.values() for path in SOCKETS.glob(f"seaweedfs-*-{port}.sock")]
    )
    stack.callback(Daemon([s3.PROGRAM, *words], folder / "s3.log", lambda: True, cwd=folder).kill)
    endpoint = f"http://127.0.0.1:{ports['s3.port']}"
    _, script, _, secret = services["bucket"]["entrypoint"]
    for _ in range(2):
        command = [sys.executable, script.lstrip("/"), endpoint, secret.removeprefix("/run/")]
        subprocess.run(command, cwd=folder, check=True)
    return endpoint


class Node(Bastion):
    def ready(self):
        try:
            return self.http.get(f"http://{self.config['listen']['metrics']}/readyz").status_code == 200
        except httpx.TransportError:
            return False


@pytest.mark.heavy
def test_its_services_work_together(folder, issuer, sshd, postgres, forks, monkeypatch):
    services, net = model(folder)["services"], f"127.{random.randrange(16, 255)}.{random.randrange(255)}."
    at = {
        name: services[name]["networks"]["front"]["ipv4_address"].replace(FRONT, net)
        for name in ("balancer", "node-1", "node-2")
    }
    for key, value in s3.ENV.items():
        monkeypatch.setenv(key, value)
    (folder / "secrets/database-url").write_text(postgres.database().dsn())
    with ExitStack() as stack:
        endpoint, nodes = start_store(stack, folder, services), []
        for name in ("node-1", "node-2"):
            text = (folder / "config/bastion.toml").read_text().replace(FRONT, net).replace("0.0.0.0", at[name])
            config = tomllib.loads(text.replace("/run/", f"{folder}/").replace("http://s3:8333", endpoint))
            (folder / name).mkdir()
            node = stack.enter_context(closing(Node(folder / name, issuer, forks=forks)))
            own = {"state": "state", "hostnames": ["127.0.0.1"], "targets": {"web-1": sshd.target()}}
            node.configure(config | own, POLICY)
            assert node.local("check").startswith("ok:")
            node.start()
            nodes.append(node)
        first, second = nodes
        sshd.trust(first.local("ca", "show", "targets"))

        ports = {port["target"]: free_port() for port in services["balancer"]["ports"]}
        text = (folder / "haproxy.cfg").read_text().replace(FRONT, net).replace("maxconn 20000", "maxconn 200")
        text = text.replace("mode tcp", f"mode tcp\n    source {at['balancer']}")
        for port, free in ports.items():
            text = text.replace(f"bind 0.0.0.0:{port}", f"bind 127.0.0.1:{free}")
        (folder / "local.cfg").write_text(text)
        command = [program("haproxy"), "-db", "-f", folder / "local.cfg"]
        balancer = Daemon(command, folder / "haproxy.log", lambda: listening(ports[2222]))
        stack.callback(balancer.kill)
        trusting = ssl.create_default_context(cadata=first.local("ca", "show", "tls"))
        first.http.close()
        first.port, console = ports[2222], f"https://127.0.0.1:{ports[8443]}"
        first.http = httpx.Client(base_url=console, verify=trusting, trust_env=False, timeout=DEADLINE)

        def checked_as_an_nlb_would():
            with socket.create_connection((at["node-2"], 8443), DEADLINE, (at["balancer"], 0)) as plain:
                plain.sendall(NO_CLIENT)
                with trusting.wrap_socket(plain, server_hostname="127.0.0.1") as secure:
                    secure.sendall(f"GET /readyz HTTP/1.1\r\nHost: {at['node-2']}:8443\r\n\r\n".encode())
                    return secure.recv(100).split()[1]

        def masked():
            return ana.ssh("web-1@bastion", f"echo {CPF}").stdout.strip() == b"*" * len(CPF)

        first.auditor, ana = first.user("rita"), first.user("ana")
        assert masked() and masked()
        assert "127.0.0.1" in first.event("session.start", user="ana")["client"]
        assert checked_as_an_nlb_would() == b"200"
        second.daemon.process.terminate()
        until(lambda: "ready/node-2 is DOWN" in balancer.output and checked_as_an_nlb_would() == b"503")
        assert masked() and masked()
        assert second.daemon.process.wait(DEADLINE) == 0
        first.event("transcript")
        secret = Path(folder, "secrets/s3-secret").read_text().strip()
        store = boto3.Session("bastion", secret, region_name="us-east-1").client("s3", endpoint_url=endpoint)
        assert store.list_objects_v2(Bucket="bastion", Prefix="recordings/")["KeyCount"]
        assert first.run("audit", "verify").returncode == 0
