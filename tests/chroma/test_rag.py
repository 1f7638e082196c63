"""The example in etc/rag, as it is shipped, and the evidence that docs/engineers/rag.md says it leaves."""

import json
import re
from pathlib import Path

import pytest

from tests.harness.bastion import merged
from tests.harness.chroma import COLLECTIONS
from tests.harness.https import https_listener
from tests.harness.llama import MODEL
from tests.harness.postgres import listener, listener_ca, token

pytestmark = pytest.mark.heavy

EXAMPLE = Path(__file__).parents[2] / "etc/rag"
USERS = {"rag": ["jobs"], "rita": ["security"]}
CPF = "529.982.247-25"
PERSONAL = (CPF, "111.444.777-35", "Marina Teles", "marina@example.com")


def test_the_pipeline_answers_with_no_personal_data_and_leaves_evidence(start_bastion, postgres, chroma, llama):
    support = postgres.database((EXAMPLE / "tickets.sql").read_text())
    targets = {"support": support.target("reader"), "search": chroma.target(), "model": llama.target()}
    config = merged(listener(), https_listener()) | {"targets": targets}
    bastion = start_bastion(config, (EXAMPLE / "policy.toml").read_text(), users=USERS)
    bastion.auditor, job, listen = bastion.user("rita"), bastion.user("rag"), bastion.config["listen"]
    logged = len(llama.daemon.output)

    printed = chroma.python(
        EXAMPLE / "pipeline.py",
        f"What did {CPF} complain about?",
        BASTION_HTTPS=f"https://{listen['https']}",
        BASTION_POSTGRES=listen["postgres"],
        BASTION_CA=listener_ca(bastion),
        MODEL=MODEL,
        **{f"{target.upper()}_TOKEN": token(job, target) for target in targets},
    )

    found, answer = printed.split("Answer:")
    pseudonym = re.search(r"CPF (\S+), wrote: My parcel never came", found)[1]
    prompts = llama.daemon.output[logged:]
    assert answer.strip() and f"What did {pseudonym} complain about?" in prompts
    index = chroma.http.get(f"{COLLECTIONS}/tickets").json()["id"]
    indexed = chroma.http.post(f"{COLLECTIONS}/{index}/get", json={}).text
    assert pseudonym in indexed

    for target in targets:
        bastion.event("session.end", target=target)
    reads = json.loads(bastion.audit("audit", "subject", CPF, "--json"))
    assert {(read["user"], read["target"], read["how"]) for read in reads} >= {
        ("rag", "support", "returned"),
        ("rag", "model", "asked"),
    }
    chat = bastion.event("action", text="POST /v1/chat/completions")
    replay = bastion.audit("replay", chat["session"])
    assert f"[user]\n  What did {'*' * 14} complain about?\n[assistant]\n" in replay and f"[usage]\n  {MODEL}" in replay
    bastion.local("audit", "verify")
    kept = b"".join(bastion.stored().values()).decode(errors="replace")
    assert [value for value in PERSONAL if value in printed + prompts + indexed + kept] == []
