"""kubectl, through the bastion, to a real API server and kubelet."""

import base64
import hashlib
import json
import random
from contextlib import closing
from functools import cache

import httpx
import pytest

from tests.harness.daemon import free_port, listening
from tests.harness.https import by_listener, https_listener
from tests.harness.kubernetes import PROGRAMS, kubectl
from tests.harness.waiting import DEADLINE, until

pytestmark = pytest.mark.heavy

CPF, STARS = "529.982.247-25", "*" * 14
PASSWORD = "correct-horse-battery"
ENCODED = base64.b64encode(PASSWORD.encode()).decode()
DEFAULT = "/api/v1/namespaces/default"
USERS = {
    **{name: ["engineering"] for name in ("ana", "reader", "narrow", "keeper", "copier", "deployer")},
    "climber": ["system:masters", "equipe-são-paulo"],
    "rita": ["security"],
}
ON = {"targets": ["k8s", "bare"]}
POLICY = {
    "roles": {"auditor": ["security"]},
    "grant": [
        {"id": "all", "users": ["ana", "keeper", "copier", "climber"], **ON, "verbs": ["read", "write", "admin"]},
        {"id": "deploy", "users": ["deployer"], **ON, "verbs": ["read", "write"]},
        {"id": "helm", "users": ["deployer"], **ON, "reveal": ["helm"]},
        {"id": "look", "users": ["reader"], **ON},
        {"id": "own", "users": ["narrow"], **ON, "objects": ["default/*", "/nodes"]},
        {"id": "values", "users": ["keeper"], **ON, "reveal": ["secret"]},
        {"id": "files", "users": ["copier"], **ON, "verbs": ["opaque"]},
    ],
    "rule": [{"id": "no-wipe", **ON, "when": {"verbs": ["exec"], "matches": "rm -rf"}, "then": "deny"}],
    "mask": [
        {"id": "personal", "targets": ["k8s"], "detect": ["cpf"], "fields": {"configmaps.data.cid": "health"}},
    ],
}


@pytest.fixture(scope="module")
def bastion(bastions, kubernetes):
    script = (
        f"echo {CPF}; echo page > /tmp/index.html; httpd -p 127.0.0.1:8080 -h /tmp; touch /tmp/log; tail -f /tmp/log"
    )
    kubernetes.pod("app", script)
    kubernetes.pod("echo", "cat", stdin=True)
    with bastions() as start:
        targets = {"k8s": kubernetes.target(), "bare": kubernetes.target()}
        server = start(https_listener() | {"targets": targets}, POLICY, users=USERS)
        server.auditor = server.user("rita")
        yield server


class Kubectl:
    def __init__(self, client, target):
        self.client = client
        (config := client.home / "kubeconfig").write_text(client.verb("config", target))
        self.command = kubectl(config)

    def run(self, line, *more, input=""):
        done = self.client.run(*self.command, *line.split(), *more, input=input.encode())
        return done.returncode, done.stdout.decode(errors="replace"), done.stderr.decode()

    def __call__(self, line, *more, **options):
        status, out, err = self.run(line, *more, **options)
        assert status == 0, err
        return out

    def fails(self, line, *more, **options):
        status, out, err = self.run(line, *more, **options)
        assert status != 0, out
        return err

    def start(self, line):
        return self.client.start(*self.command, *line.split())


@pytest.fixture(scope="module")
def as_(bastion):
    return cache(lambda user, target="k8s": Kubectl(bastion.user(user), target))


def manifest(kind, name, **fields):
    return json.dumps({"apiVersion": "v1", "kind": kind, "metadata": {"name": name}, **fields})


def read_until(process, text):
    seen = b""
    while text.encode() not in seen:
        seen += (line := process.stdout.readline())
        assert line, process.stderr.read()
    return seen.decode()


def nowhere(bastion, *values):
    return not [path for path, data in bastion.stored().items() for value in values if value.encode() in data]


def test_the_server_sees_the_user_whatever_they_ask_to_be(as_):
    status, out, err = as_("climber").run("auth whoami -o json --as admin --as-group system:masters")
    who = {"username": "climber", "groups": ["equipe-são-paulo", "system:authenticated"]}
    assert (status, json.loads(out)["status"]["userInfo"]) == (0, who) and "are ignored" in err
    assert 'User "climber" cannot list' in as_("climber").fails("get pods")


def test_the_second_context_gets_its_tokens_over_ssh(as_):
    client = as_("ana").client
    (programs := client.home / "bin").mkdir()
    (programs / "ssh").write_text(f'#!/bin/sh\nexec /usr/bin/ssh -F {client.config} "$@"\n')
    (programs / "ssh").chmod(0o755)
    done = client.run(*as_("ana").command, "--context=k8s-ssh", "get", "pod/app", env={"PATH": f"{programs}:/bin"})
    assert b"Running" in done.stdout, done.stderr


def test_grants_go_by_namespace_and_resource(as_):
    narrow, reader = as_("narrow"), as_("reader")
    assert "Running" in narrow("get pods") and "localhost" in narrow("get nodes")
    assert "(Forbidden): bastion: no grant allows list of */pods" in narrow.fails("get pods -A")
    assert "list of kube-system/pods" in narrow.fails("get pods -n kube-system")
    assert "app" in reader("get pods -A")
    assert "list of default/secrets" in reader.fails("get secrets")
    assert "watch of */secrets" in reader.fails("get --raw /api/v1/watch/secrets")
    assert "delete of default/pods" in reader.fails("delete pod app")
    assert "no grant allows exec of default/pods" in reader.fails("exec app -- id")
    assert "no grant allows portforward" in reader.fails("port-forward app :8080")
    assert "containers" in reader("explain pod.spec")


def test_what_is_applied_arrives_and_comes_back_masked(as_, kubernetes, bastion):
    ana = as_("ana")
    watch = ana.start("get configmaps -w -o json")
    ana("apply -f -", input=manifest("ConfigMap", "person", data={"note": f"is {CPF}", "cid": "F32.9", "n": "1"}))
    for shown in (read_until(watch, '"name": "person"'), ana("get configmap person -o yaml")):
        assert f"is {STARS}" in shown and CPF not in shown and "F32.9" not in shown
    watch.kill()
    for how in ("apply", "replace", "apply --server-side"):
        assert "holds a mask" in ana.fails(f"{how} -f -", input=ana("get configmap person -o yaml"))
    assert "F32.9" not in ana.fails("patch configmap person -p", '{"data":{"n":1}}')
    ana("patch configmap person -p", '{"data":{"n":"2"}}')
    assert kubernetes.api.get(f"{DEFAULT}/configmaps/person").json()["data"] == {
        "note": f"is {CPF}",
        "cid": "F32.9",
        "n": "2",
    }
    ana("create configmap banner --from-literal=cid=G43.1")
    for text in ("/*****/", "/******/"):
        ana("apply -f -", input=manifest("ConfigMap", "comment", data={"text": text}))
    assert nowhere(bastion, CPF, "F32.9", "G43.1")


def test_secrets_are_masked_with_no_mask_in_the_policy(as_, kubernetes, bastion):
    ana = as_("ana", "bare")
    watches = [ana.start(f"get --raw {path}") for path in ("/api/v1/watch/secrets", f"{DEFAULT}/secrets?watch=yes")]
    shown = [
        ana("apply -o json -f -", input=manifest("Secret", "db", stringData={"password": PASSWORD})),
        ana(f"create secret generic typed --from-literal=tls.key={PASSWORD} -o json"),
        ana("apply --server-side -o json -f -", input=manifest("Secret", "ssa", data={"a": ENCODED})),
        *(read_until(watch, '"name":"ssa"') for watch in watches),
        *map(ana, ("get secret db -o yaml", "get secrets -A -o json", "describe secret db")),
        ana("get secrets --sort-by=.type"),
        ana("label secret db a=b -o json"),
        ana.fails("patch secret db -p", '{"data":{"other":"!"}}'),
        ana.fails("patch secret db -p", '{"type":5}'),
    ]
    with closing(by_listener(bastion, ana.client, "bare")) as http:
        table = "application/json;as=Table;v=v1;g=meta.k8s.io"
        metadata = "application/vnd.kubernetes.protobuf;as=PartialObjectMetadataList;v=v1;g=meta.k8s.io"
        for accept in (table, metadata, "application/yaml", "application/vnd.kubernetes.protobuf"):
            for query in ("", "&watch=1&resourceVersion=0&timeoutSeconds=1") if accept == table else ("",):
                answer = http.get(f"/api/v1/secrets?includeObject=Object{query}", headers={"Accept": accept})
                shown.append(answer.raise_for_status().text)
                assert "bastion/masked" in answer.text
    assert [text for text in shown if PASSWORD in text or ENCODED in text] == []
    copy = '[{"op":"copy","from":"/data/password","path":"/metadata/annotations/a"}]'
    assert "copy, move or test" in ana.fails("patch secret db --type=json -p", copy)
    for how in ("apply", "replace"):
        assert "holds a mask" in ana.fails(f"{how} -f -", input=ana("get secret db -o yaml"))
    ana("apply -f -", input=manifest("Secret", "db", stringData={"password": PASSWORD, "user": "app"}))
    stored = kubernetes.api.get(f"{DEFAULT}/secrets/db").json()
    assert stored["data"] == {"password": ENCODED, "user": "YXBw"} and "bastion/masked" not in json.dumps(stored)
    ana("create serviceaccount robot")
    assert ana("create token robot").strip() == "***"

    keeper = as_("keeper", "bare")
    assert keeper("get secret db -o jsonpath={.data.password}") == ENCODED
    keeper.fails("patch secret db -p", '{"type":5}')
    assert (token := keeper("create token robot").strip()).count(".") == 2
    assert bastion.event("action.end", user="keeper", revealed={"secret": 1})
    assert nowhere(bastion, PASSWORD, ENCODED, token)


def test_everyday_commands_work(as_):
    ana = as_("ana")
    ana("create namespace team")
    ana("-n team create deployment web --image=none")
    ana("-n team scale deployment web --replicas=3")
    ana("-n team rollout restart deployment web")
    assert ana("-n team get deployment web -o jsonpath={.spec.replicas}") == "3"
    assert "web" in ana("-n team get all") and "Conditions" in ana("describe pod app")
    assert ana("auth can-i list pods") == "yes\n"
    assert "RFC 1123" in ana.fails("create secret generic Bad_Name --from-literal=a=b")
    ana("-n team delete deployment web")
    ana("create configmap edited --from-literal=a=old", f"--from-literal=b={CPF}")
    done = ana.client.run(*ana.command, "edit", "configmap/edited", env={"KUBE_EDITOR": "sed -i s/old/new/"})
    assert done.returncode == 0, done.stderr
    assert json.loads(ana("get configmap edited -o json"))["data"] == {"a": "new", "b": STARS}


def test_a_file_that_was_read_masked_is_not_put_back_or_emptied(as_, tmp_path):
    ana = as_("ana")
    ana("exec -i app -- sh -c", "cat > /tmp/app.conf", input=f"owner {CPF}\nport 80\n")
    (tmp_path / "app.conf").write_text(edited := ana("exec app -- cat /tmp/app.conf").replace("80", "81"))
    assert "line 1 of standard input holds a mask" in ana.fails(
        "exec -i app -- sh -c", "cat > /tmp/app.conf", input=edited
    )
    assert "holds a mask" in ana.fails(f"cp {tmp_path}/app.conf app:/tmp/app.conf")
    assert "holds a mask" in ana.fails(f"create secret generic conf --from-file={tmp_path}/app.conf")
    assert as_("ana", "bare")("exec app -- cat /tmp/app.conf") == f"owner {CPF}\nport 80\n"
    assert ana("exec -i app -- cat", input="/*** own ***/") == "/*** own ***/"
    assert "not found" in ana.fails("exec -i app -c nonesuch -- cat") + ana.fails("exec -i app -- nonesuch")


def test_helm_works_by_a_grant_that_opens_only_its_releases(as_, kubernetes, bastion, tmp_path):
    (tmp_path / "templates").mkdir()
    (tmp_path / "Chart.yaml").write_text("apiVersion: v2\nname: shop\nversion: 1.0.0\n")
    (tmp_path / "templates/secret.yaml").write_text(manifest("Secret", "shop", stringData={"a": "{{ .Values.a }}"}))

    def helm(user, line):
        client = as_(user).client
        done = client.run(PROGRAMS / "helm", f"--kubeconfig={client.home}/kubeconfig", *line.split())
        return done.returncode, (done.stdout + done.stderr).decode()

    def stored():
        return base64.b64decode(kubernetes.api.get(f"{DEFAULT}/secrets/shop").json()["data"]["a"]).decode()

    install, upgrade = f"install shop {tmp_path} --set a={PASSWORD}", f"upgrade shop {tmp_path} --set a=second"
    for line in (install, "list", upgrade, f"{upgrade} --install", "history shop", "uninstall shop"):
        status, said = helm("ana", line)
        assert status and "bastion: helm's releases are Secrets" in said, said
    assert kubernetes.api.get(f"{DEFAULT}/secrets/shop").status_code == 404

    labels = {"metadata": {"name": "sh.helm.release.v1.other.v1", "labels": {"owner": "helm"}}}
    kubernetes.api.post(f"{DEFAULT}/secrets", json=labels | {"data": {"release": ENCODED}}).raise_for_status()
    for line, expected in ((install, "deployed"), ("list", "shop-1.0.0"), (upgrade, "REVISION: 2")):
        status, said = helm("deployer", line)
        assert status == 0 and expected in said, said
    assert stored() == "second" and helm("deployer", "rollback shop 1")[0] == 0 and stored() == PASSWORD
    assert "shop-1.0.0" in helm("keeper", "list -A")[1]
    for line in ("secret shop", "secret sh.helm.release.v1.other.v1", "secrets -l owner=helm", "secrets"):
        assert ENCODED not in as_("deployer")(f"get {line} -o json")
    assert "sh.helm.release.v1.shop.v1" in as_("ana")("get secrets -l owner=helm -o yaml")
    releases = kubernetes.api.get(f"{DEFAULT}/secrets?labelSelector=name=shop").json()["items"]
    assert helm("deployer", "uninstall shop")[0] == 0
    assert bastion.event("action.end", user="deployer", revealed={"helm": 1})
    assert nowhere(bastion, PASSWORD, ENCODED, *(each["data"]["release"][100:160] for each in releases))


def test_logs_are_masked_and_followed(as_):
    logs = as_("ana").start("logs -f app")
    assert read_until(logs, "\n") == f"{STARS}\n"
    as_("ana")("exec app -- sh -c", f"echo later {CPF} >> /tmp/log")
    assert read_until(logs, "later") == f"later {STARS}\n"
    logs.kill()
    assert as_("ana")("logs app --limit-bytes=13") == STARS[:13]


def test_exec_carries_input_both_outputs_and_the_exit_status(as_, bastion):
    status, out, err = as_("ana").run("exec -i app -- sh -c", "cat; echo oops >&2; exit 3", input=f"it is {CPF}")
    assert (status, out) == (3, f"it is {STARS}") and "oops" in err
    end = bastion.event("action.end", status=3, masked={"cpf": 1}, sent=20)
    assert STARS in bastion.auditor.verb("replay", end["session"], "--text")
    assert "refused by rule no-wipe" in as_("ana").fails("exec app -- rm -rf /tmp")
    assert "not found" in as_("ana").fails("exec app -- nonesuch")


def test_exec_records_a_script_and_no_other_input(as_, bastion):
    assert as_("ana").run("exec -i app -- sh", input=f"true {CPF}\nexit 41")[0] == 41
    end = bastion.event("action.end", status=41, script="recorded")
    assert f"> true {STARS}\n> exit 41\n" in bastion.auditor.verb("replay", end["session"], "--text")
    assert as_("ana").run("exec -i app -- sh -c", "read word; exit 42", input="open sesame\n")[0] == 42
    end = bastion.event("action.end", status=42, sent=12)
    assert "sesame" not in bastion.auditor.verb("replay", end["session"], "--text")


def test_a_terminal_is_masked_resized_and_recorded(as_, bastion):
    terminal = as_("ana").client.terminal(*as_("ana").command, "exec", "-it", "app", "--", "sh")
    terminal.expect("# ")
    terminal.resize(91, 27)
    terminal.type("until stty size | grep -q 91; do sleep 0.1; done; echo 529.982.$((246+1))-25; exit 7\r")
    terminal.expect(STARS)
    assert terminal.wait() == 7
    cast = bastion.auditor.verb("replay", bastion.event("action.end", status=7)["session"], "--cast")
    assert ["r", "91x27"] in [json.loads(line)[1:] for line in cast.splitlines()[1:]]
    assert STARS in cast and CPF not in cast


def test_attach_is_masked(as_):
    attached = as_("ana").start("attach -i echo")
    attached.stdin.write(f"{CPF}\n".encode())
    assert read_until(attached, "\n") == f"{STARS}\n"
    attached.kill()


def test_spdy_is_refused(as_):
    ana = as_("ana")
    done = ana.client.run(*ana.command, "exec", "app", "--", "id", env={"KUBECTL_REMOTE_COMMAND_WEBSOCKETS": "false"})
    assert done.returncode and b"SPDY is not carried" in done.stderr


def test_files_go_in_freely_and_come_out_only_with_opaque(as_, tmp_path):
    data = random.Random(1).randbytes(100 << 20)
    (tmp_path / "in").write_bytes(data)
    as_("ana")(f"cp {tmp_path}/in app:/tmp/big")
    assert "no grant allows opaque" in "".join(as_("ana").run(f"cp app:/tmp/big {tmp_path}/refused")[1:])
    assert not (tmp_path / "refused").exists()
    as_("copier")(f"cp app:/tmp/big {tmp_path}/out")
    assert hashlib.sha256((tmp_path / "out").read_bytes()).digest() == hashlib.sha256(data).digest()
    as_("ana", "bare")(f"cp app:/tmp/index.html {tmp_path}/page")
    assert (tmp_path / "page").read_text() == "page\n"


def test_a_port_is_forwarded_and_counted(as_, bastion):
    forward = as_("ana").start(f"port-forward --address=127.0.0.1 app {(port := free_port())}:8080")
    read_until(forward, "Forwarding")
    assert httpx.get(f"http://127.0.0.1:{port}/", trust_env=False, timeout=DEADLINE).text == "page\n"
    forward.terminate()
    until(lambda: not listening(port))
    began = bastion.event("action", text="portforward default/app", decision="allow")
    assert bastion.event("action.end", session=began["session"], step=began["step"])["received"] > 0


def test_a_nodes_proxy_is_no_way_to_run_commands(as_):
    path = "/api/v1/nodes/localhost/proxy"
    assert "no grant allows opaque" in as_("ana").fails(f"get --raw {path}/pods")
    # These are the API server's words: it will not be a proxy to a node on loopback.
    assert "address not allowed" in as_("copier").fails(f"get --raw {path}/healthz")
    assert "only for reading" in as_("copier").fails(f"create --raw {path}/run/default/app/main?cmd=id -f -")
