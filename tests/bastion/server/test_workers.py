"""Several relays on one machine, and what an operator sees of them."""

import json
import re
import signal
from pathlib import Path

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.harness.bastion import POLICY
from tests.harness.daemon import free_port
from tests.harness.waiting import DEADLINE, until

CPF = "529.982.247-25"
NO_MASK = POLICY | {"mask": None}


class Node:
    def __init__(self, start, **config):
        self.port = free_port()
        config = {"workers": 2, "log_format": "JSON", "listen": {"metrics": f"127.0.0.1:{self.port}"}} | config
        self.bastion = start(config, NO_MASK | {"roles": {"auditor": ["security"], "admin": ["security"]}})
        self.bastion.auditor = self.bastion.user("rita")
        self.wait_for_workers()

    def get(self, path):
        return httpx.get(f"http://127.0.0.1:{self.port}{path}", trust_env=False, timeout=DEADLINE)

    def metric(self, name, **labels):
        """By worker."""
        samples = (
            each for family in text_string_to_metric_families(self.get("/metrics").text) for each in family.samples
        )
        return {s.labels["worker"]: s.value for s in samples if s.name == name and labels.items() <= s.labels.items()}

    def wait_for_workers(self):
        until(lambda: self.metric("bastion_ready") == {"0": 1, "1": 1})

    @property
    def worker(self):
        return next(child for child in self.bastion.process.children() if "worker" in child.cmdline())

    def on_each_worker(self, user):
        """`cat` sessions, until each worker has one."""
        cats, client = [], self.bastion.user(user)
        until(lambda: not self.metric("bastion_sessions"))
        while len(self.metric("bastion_sessions", protocol="ssh")) < 2:
            cats.append(client.start("ssh", "web-1@bastion", "cat"))
            assert echoed(cats[-1], "hello") == "hello"
        return cats


def echoed(cat, text=CPF):
    cat.stdin.write(f"{text}\n".encode())
    return cat.stdout.readline().decode().strip()


@pytest.fixture(scope="module")
def node(start_module_bastion):
    return Node(start_module_bastion)


def test_a_reload_and_a_lock_reach_every_worker(node):
    bastion, cats = node.bastion, node.on_each_worker("ana")
    assert {echoed(cat) for cat in cats} == {CPF}
    bastion.reload(policy=POLICY | {"roles": {"auditor": ["security"], "admin": ["security"]}})
    assert {echoed(cat) for cat in cats} == {"*" * len(CPF)}
    bastion.auditor.verb("lock", "ana", "--reason", "left")
    assert {cat.wait(DEADLINE) for cat in cats} == {255}
    until(lambda: len(bastion.events("session.end", user="ana")) == len(cats))
    assert sum(node.metric("bastion_values_total", kind="cpf", treatment="masked").values()) == len(cats)
    assert sum(node.metric("bastion_events_total", type="action", result="allow").values()) == len(cats)
    assert len(bastion.events("policy")) == 2 and "ok" in bastion.audit("audit", "verify")
    assert "ana" not in node.get("/metrics").text


@pytest.mark.slow
def test_a_worker_that_dies_is_replaced_by_one_under_the_files_in_force(node):
    bastion = node.bastion
    bastion.configure({"state": "elsewhere"}, POLICY)
    bastion.process.send_signal(signal.SIGHUP)
    until(lambda: "state: this change waits for a restart" in bastion.log)
    # Neither this nor the new `state` has come into force.
    bastion.policy_file.write_text("version = 1")
    cats = node.on_each_worker("bruno")
    node.worker.kill()
    # Until it has quite gone, the kernel still gives it a share of the new connections.
    until(lambda: "worker 1 ended" in bastion.log)
    bastion.event("action.end", user="bruno", outcome="unknown")
    for cat in cats:
        cat.stdin.close()
    node.wait_for_workers()
    assert {echoed(cat) for cat in node.on_each_worker("bruno")} == {"*" * len(CPF)}
    assert not (bastion.folder / "elsewhere").exists()
    lines = [json.loads(line) for line in bastion.log.splitlines()]
    assert {line["process"] for line in lines} == {"worker 0", "worker 1"}
    assert any(line["level"] == "error" and "worker 1 ended" in line["message"] for line in lines)


def test_the_manual_names_every_metric(node):
    manual = (Path(__file__).parents[3] / "docs/reference/metrics.md").read_text()
    names = re.findall(r"^# TYPE (bastion_\w+)", node.get("/metrics").text, re.MULTILINE)
    assert len(names) > 10 and set(names) == set(re.findall(r"`(bastion_\w+)`", manual))


def test_a_second_server_cannot_share_the_ports(node, start_bastion):
    other = start_bastion({"workers": 2, "listen": {"ssh": f"127.0.0.1:{node.bastion.port}"}}, serve=False)
    assert "cannot be opened" in other.run("serve").stderr


@pytest.mark.slow
def test_every_worker_gives_notice_and_drains(start_bastion):
    node = Node(start_bastion, limits={"notice": "5s", "drain": "1m"})
    bastion, cats, late = node.bastion, node.on_each_worker("ana"), node.bastion.user("bruno")
    for process in (node.worker, bastion.process):
        process.send_signal(signal.SIGTERM)
    until(lambda: node.metric("bastion_ready") == {"0": 0, "1": 0})
    assert node.get("/readyz").text == "the bastion is stopping\n" and node.get("/healthz").status_code == 200
    assert late.ssh("web-1@bastion", "echo in time").stdout == b"in time\n"
    until(lambda: late.ssh("web-1@bastion", "true").returncode == 255)
    assert [cat.communicate(b"last words", DEADLINE)[0] for cat in cats] == [b"last words"] * len(cats)
    assert bastion.daemon.process.wait(DEADLINE) == 0
    assert not list(bastion.state.glob("journal/*.log"))
    bastion.auditor = None
    assert {event["outcome"] for event in bastion.events("action.end")} == {"ok"}


@pytest.mark.slow
def test_no_worker_outlives_a_killed_server(start_bastion):
    node = Node(start_bastion, limits={"notice": "1h", "drain": "1h"})
    cats, worker = node.on_each_worker("ana"), node.worker
    node.bastion.process.kill()
    assert {cat.wait(DEADLINE) for cat in cats} == {255}
    until(lambda: not worker.is_running() or worker.status() == "zombie")
