"""An event's fields are masked unless they are declared safe."""

import ast
from pathlib import Path

import pytest

import bastion
from bastion.audit import event
from bastion.audit.logger import AuditLogger
from bastion.audit.transactions import AuditedTransactions
from bastion.base.clock import Clock
from bastion.loader import load
from bastion.policy.snapshot import ActiveConfig
from tests.harness.bastion import toml
from tests.harness.place import Place

CPF, MASKED = "529.982.247-25", "*" * 14
# Each file that encodes events without masking them, and why nothing in them needs it.
UNMASKED = {
    "audit/event.py": "it calls itself",
    "audit/logger.py": "it has just masked the fields",
    "audit/orphans.py": "it copies from events that were masked",
    "audit/retention.py": "it logs numbers and times",
    "audit/sealer.py": "it logs fixed words, a caller's context, and lines of the journal",
    "archive/storage.py": "it logs a fixed word and the local administrator",
    "archive/terminal_alerts.py": "it masks the command by the recording's own policy",
    "archive/transcripts.py": "it logs names, hashes, and errors that quote nothing from the recording",
    "archive/uploads.py": "it logs the bucket's error",
}


@pytest.fixture(params=["journal", "transaction"])
def logged(request, tmp_path, storage, with_journal, sealed):
    """Logs one event with these fields, and returns it as it was sealed."""
    path = Place(tmp_path / "files").path
    path.with_name("policy.toml").write_text(toml({"mask": [{"id": "cpf", "targets": ["*"], "detect": ["cpf"]}]}))
    config = ActiveConfig(load(path)[0])

    def log(**fields):
        async def work(journal):
            audit = AuditLogger(journal, config, Clock())
            if request.param == "journal":
                await audit.commit("alert", {}, **fields)
            else:
                await AuditedTransactions(storage.store, audit, Clock()).run(lambda tx: tx.note("alert", {}, **fields))

        with_journal(work)
        (found,) = sealed()
        return found

    return log


def test_an_undeclared_key_is_masked_at_any_depth(logged):
    found = logged(remark=f"about {CPF}", nested={"values": [CPF, 7]})
    assert (found["remark"], found["nested"]) == (f"about {MASKED}", {"values": [MASKED, 7]})


def test_a_declared_key_is_logged_as_it_is(logged):
    assert logged(request=CPF)["request"] == CPF


def test_no_key_of_free_text_is_declared_safe():
    assert not event.SAFE & {"text", "reason", "message", "path", "pairs", "arguments", "asked", "opaque", "filters"}


def test_only_the_listed_files_encode_events_without_masking():
    root = Path(bastion.__file__).parent
    callers = {
        str(path.relative_to(root))
        for path in root.rglob("*.py")
        if "encode_unmasked" in (text := path.read_text())
        for node in ast.walk(ast.parse(text))
        if "encode_unmasked" in (getattr(node, "attr", None), getattr(node, "id", None))
    }
    assert callers == UNMASKED.keys()
