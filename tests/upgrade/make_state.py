"""Writes `0.1.0.tar.gz` by running that release. The archive is kept as it is: a later release gets another.

    release=$(mktemp -d) && git archive 127b518 | tar -x -C "$release"
    here=$PWD && cd "$release" && PYTHONPATH=. "$here/.venv/bin/python" "$here/tests/upgrade/make_state.py"

So `bastion` and `tests.harness` below are the release's own. Every key, token and password in the archive is made
for it and guards nothing.
"""

import json
import shutil
import tarfile
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path

import psycopg

from tests.harness.bastion import Bastion
from tests.harness.issuer import Issuer
from tests.harness.people import People, decide, listed, waiting
from tests.harness.postgres import PASSWORD, Postgres, by_listener, listener, token
from tests.harness.routes import Routes
from tests.harness.sshd import PROMPT, Sshd

CPF = "529.982.247-25"
SHOP = f"create table customers (id int, cpf text, city text); insert into customers values (7001, '{CPF}', 'Recife')"
PEOPLE = {"ana": ["engineering"], "bruno": ["engineering"], "caio": ["engineering"], "petra": ["privacy"]}
JOBS = {"nightly": ["engineering"], "retired": ["engineering"]}
ON = {"groups": ["engineering"], "targets": ["shop", "web-1"]}
POLICY = {
    "roles": {"auditor": ["privacy"], "admin": ["privacy"]},
    "subjects": {"fields": ["customers.id"]},
    "grant": [
        {"id": "support", **ON, "logins": ["app", "deploy"], "purpose": "customer support"},
        {"id": "see-cpf", **ON, "reveal": ["cpf"], "on_request": {"approvers": ["privacy"], "longest": "1h"}},
    ],
    "mask": [{"id": "personal", "targets": ON["targets"], "detect": ["cpf"], "fields": {"customers.cpf": "cpf"}}],
}
NOTE = "Bastion 0.1.0 wrote this for tests/upgrade. Its keys, tokens and passwords are throwaways that guard nothing.\n"


def type_in_a_shell(bastion, sshd, client, user, command):
    terminal = Routes(sshd, client).named.shell()
    terminal.type(f"{command}\r")
    terminal.expect(PROMPT)
    terminal.type("exit\r")
    assert terminal.wait() == 0
    session = bastion.event("session.end", user=user, target="web-1")["session"]
    bastion.event("transcript", session=session)
    return session


def certify(bastion, name, out):
    """Buys that job a certificate, and returns its client."""
    client = bastion.user(name)
    shutil.copy(client.key, out / "clients" / name)
    shutil.copy(client.certificate, out / "clients" / f"{name}-cert.pub")
    return client


def work(bastion, people, sshd, out):
    """A day's work. Returns what the tests need to know of it."""
    ana, bruno, caio, petra = (people.client(bastion, name) for name in PEOPLE)
    bastion.auditor = petra
    facts = {
        "terminal": type_in_a_shell(bastion, sshd, ana, "ana", f"echo lighthouse {CPF}"),
        "not held": type_in_a_shell(bastion, sshd, bruno, "bruno", "echo harbour"),
        "token": token(ana, "shop"),
        "masked token": token(bruno, "shop"),
    }
    with psycopg.connect(by_listener(bastion, "shop", facts["token"]), autocommit=True) as connection:
        connection.execute("select id, cpf, city from customers")
    facts["statements"] = bastion.event("session.end", target="shop")["session"]

    certify(bastion, "nightly", out)
    retired = certify(bastion, "retired", out)
    petra.verb("revoke", listed(retired, "certificates")[0]["id"])
    for client in (ana, bruno):
        client.start("ssh", "bastion", "request see-cpf --for 1h --reason a complaint")
    facts["approved"] = decide(petra, user="ana")["id"]
    facts["waiting"] = waiting(petra, user="bruno")["id"]
    caio.verb("whoami")
    petra.verb("lock", "caio", "--reason", "contract ended")
    petra.verb("audit", "hold", "--user", "ana", "--reason", "case 114")
    bastion.event("hold")

    printed = {
        "terminal.cast": ["replay", f"{facts['terminal']}.1", "--cast"],
        "log.key": ["audit", "key"],
        "checkpoint": ["audit", "checkpoint"],
        "events.jsonl": ["audit", "export"],
    }
    for name, words in printed.items():
        (out / name).write_text(petra.verb(*words))
    (out / "bundle").write_bytes(petra.ssh("bastion", "audit export --format bundle").stdout)
    return facts


def anonymous(member):
    member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
    return member


def main():
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        out = scratch / "out"
        (out / "clients").mkdir(parents=True)
        sshd, postgres, issuer = (stack.enter_context(closing(it)) for it in (Sshd(scratch), Postgres(), Issuer()))
        people = People(out / "clients", PEOPLE)
        bastion = stack.enter_context(closing(Bastion(scratch, issuer, JOBS)))
        shop = postgres.database(SHOP, name="shop").target(tls="disable", ca_file=None, logins={"app": PASSWORD})
        targets = {"web-1": sshd.target(), "shop": shop}
        bastion.configure(listener() | people.config | {"targets": targets, "limits": {"drain": "0s"}}, POLICY)
        sshd.trust(bastion.local("ca", "show", "targets"))
        bastion.start()
        facts = work(bastion, people, sshd, out)
        assert bastion.stop() == 0
        (out / "facts.json").write_text(json.dumps(facts | {"stopped": time.time()}, indent=2))
        (out / "README").write_text(NOTE)
        bastion.local("init", scratch / "starter")
        with tarfile.open(Path(__file__).with_name("0.1.0.tar.gz"), "w:gz") as archive:
            for path in (*out.iterdir(), bastion.state, bastion.config_file, bastion.policy_file):
                archive.add(path, path.name, filter=anonymous)
            for path in scratch.glob("starter/*.toml"):
                archive.add(path, f"starter/{path.name}", filter=anonymous)


if __name__ == "__main__":
    main()
