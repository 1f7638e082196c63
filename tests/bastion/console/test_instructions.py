"""The commands of /targets and of `config`, for several protocols, with listeners and without."""

import html
import json
import re
from contextlib import closing

import pytest

from tests.harness import mysql as mysqls
from tests.harness import postgres as postgreses
from tests.harness.bastion import merged
from tests.harness.console import Visitor
from tests.harness.https import https_listener
from tests.harness.pasting import Laptop
from tests.harness.provider import browse, code_on
from tests.harness.web import Web

pytestmark = pytest.mark.sample(2)

ODD_NAME = "ana's $HOME & co"
ENGINEERS = {"groups": ["engineering"]}
POLICY = {
    "grant": [
        {"id": "hosts", **ENGINEERS, "targets": ["web-1"], "logins": ["deploy"]},
        {"id": "data", **ENGINEERS, "targets": ["shop", "stock"], "logins": ["app"], "verbs": ["read"]},
        {"id": "web", **ENGINEERS, "targets": ["crm", "search", "cluster"], "verbs": ["read"]},
        {"id": "rest", **ENGINEERS, "targets": ["tools", "model"]},
    ]
}


@pytest.fixture(scope="module")
def web():
    with closing(Web()) as server:
        # This much of a cluster lets kubectl list its pods.
        pods = {"name": "pods", "namespaced": True, "kind": "Pod", "verbs": ["list"]}
        for name, document in {
            "api": {"kind": "APIVersions", "versions": ["v1"]},
            "apis": {"kind": "APIGroupList", "apiVersion": "v1", "groups": []},
            "v1": {"kind": "APIResourceList", "groupVersion": "v1", "resources": [pods]},
            "pods": {"kind": "PodList", "apiVersion": "v1", "items": []},
        }.items():
            server.script(lambda handler, document=document: handler.reply(json.dumps(document).encode()), name=name)
        yield server


@pytest.fixture(scope="module", params=["listeners", "tunnels"])
def site(request, bastions, provider, postgres, mariadb, web):
    kinds = {"crm": "http", "search": "elasticsearch", "cluster": "kubernetes", "tools": "mcp", "model": "llm"}
    targets = {name: {"protocol": kind, "url": web.url} for name, kind in kinds.items()}
    name = f"{ODD_NAME} {request.param}"
    targets["shop"] = postgres.database(name=f'"{name}"').target(database=name)
    config = {"targets": targets | {"stock": mariadb.database(name=name).target()}}
    for listener in (postgreses.listener, mysqls.listener, https_listener) if request.param == "listeners" else ():
        config = merged(config, listener())
    provider.account("paula", groups=["engineering"])
    with bastions() as start:
        server = start(config | {"limits": {"drain": "0s"}}, POLICY, provider=provider)
        server.listens = request.param == "listeners"
        with closing(Visitor(server.console)) as visitor:
            page = visitor.sign_in("paula", "/targets").text
        server.commands = [html.unescape(text) for text in re.findall(r"<div><code>(.*?)</code>", page)]
        yield server


def at_prompt(command):
    return "select 6 * 7 as answer;\n\\q\n"


@pytest.mark.slow
def test_the_commands_work_in_the_order_shown(site, web, tmp_path):
    # The host does not trust this bastion, the `mysql` here is MariaDB's, and `connect` with no command stays open.
    left_out = ("web-1", "--ssl-mode", "connect tools", "connect model")
    commands = [command for command in site.commands if not any(words in command for words in left_out)]
    with closing(Laptop(tmp_path / "home", lambda link: code_on(browse(link, "paula")), at_prompt)) as laptop:
        printed = {command: laptop.paste(command) for command in commands}
    answers = [
        re.search(r"\b42\s", out) for command, out in printed.items() if re.search("psql|mysql|mariadb", command)
    ]
    assert len(answers) == 4 + 2 * site.listens and all(answers), printed
    fetched = ['"path": "/"' in out for command, out in printed.items() if "curl" in command]
    assert len(fetched) == 4 + 2 * site.listens and all(fetched), printed
    listed = ["No resources found" in out for command, out in printed.items() if "kubectl" in command]
    assert len(listed) == 2 + site.listens and all(listed), printed


def test_config_prints_the_same_commands_and_a_token_only_with_a_listener(site):
    client = site.user("ana")
    said = {name: client.verb("config", name) for name in ("shop", "stock", "crm", "search", "tools", "model")}
    lines = {line for text in said.values() for line in text.splitlines()}
    assert {command for command in site.commands if not re.search("cluster|kubectl|web-1", command)} <= lines
    assert all(("TOKEN=" in text) == site.listens for text in said.values())
    assert (f"https://{site.config['listen'].get('https')}/model/" in lines) == site.listens
    assert (b"no listener here takes a token" in client.ssh("bastion", "token shop").stderr) != site.listens
    [tunnel] = [command for command in site.commands if ":cluster:" in command]
    assert (tunnel in client.verb("config", "cluster")) != site.listens
    stdio = json.loads(said["tools"].splitlines()[-1])
    assert stdio == {"command": "ssh", "args": ["-p", str(site.port), "-T", "tools@127.0.0.1"]}


def test_no_two_tunnels_share_a_local_port(site):
    ports = re.findall(r" -L (\d+):", "\n".join(site.commands))
    assert len(set(ports)) == 7
    assert sorted(re.findall(r" -L (\d+):", site.user("ana").verb("config"))) == sorted(ports)
