"""The formats that are kept for ever, against their specifications."""

import base64
import hashlib
import json

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from hypothesis import given, settings
from hypothesis import strategies as st

from bastion.audit import event
from bastion.audit.checkpoint import Checkpoint, Signer, Verifier
from bastion.audit.journal import frame, unframe
from bastion.audit.merkle import Tree, body_digest, leaf


def tree_hash(entries):
    """RFC 6962 section 2.1, as it is defined there."""
    if len(entries) < 2:
        return hashlib.sha256(b"\0" + entries[0] if entries else b"").digest()
    split = 1 << (len(entries) - 1).bit_length() - 1
    return hashlib.sha256(b"\1" + tree_hash(entries[:split]) + tree_hash(entries[split:])).digest()


def test_the_root_is_rfc_6962s_at_every_size_and_after_every_restart():
    tree, entries = Tree(), []
    for number in range(70):
        assert tree.root() == tree_hash(entries)
        tree = Tree(tree.size, tree.frontier)
        entries.append(b"%d" % number)
        tree.append(entries[-1])


def test_a_leaf_is_place_time_and_salted_digest():
    digest = body_digest(b"s" * 16, b"{}")
    assert digest == hashlib.sha256(b"s" * 16 + b"{}").digest()
    assert leaf(1, 2, digest) == bytes(7) + b"\1" + bytes(7) + b"\2" + digest


def test_a_checkpoint_is_a_signed_note():
    signer = Signer(Ed25519PrivateKey.generate())
    note = signer.sign(Checkpoint(5, bytes(32)))
    name, key_id, key = str(signer.verifier).split("+", 2)
    key = base64.b64decode(key)
    body, signature = note.split("\n\n")
    assert body == f"{name}\n5\n{base64.b64encode(bytes(32)).decode()}"
    dash, signed_by, blob = signature.removesuffix("\n").split(" ")
    blob = base64.b64decode(blob)
    assert (dash, signed_by, key[0]) == ("\u2014", name, 1)
    assert blob[:4].hex() == key_id == hashlib.sha256(name.encode() + b"\n" + key).hexdigest()[:8]
    Ed25519PublicKey.from_public_bytes(key[1:]).verify(blob[4:], body.encode() + b"\n")
    assert signer.verifier.open(note) == Checkpoint(5, bytes(32))
    for forged in (note.replace("\n5\n", "\n6\n"), Signer(Ed25519PrivateKey.generate()).sign(Checkpoint(5, bytes(32)))):
        with pytest.raises(ValueError, match="not signed"):
            signer.verifier.open(forged)


def test_a_witness_may_cosign_but_nothing_else_that_the_key_signs_is_a_checkpoint():
    signer, root = Signer(Ed25519PrivateKey.generate()), base64.b64encode(bytes(32)).decode()
    verifier, witness = Verifier.parse(str(signer.verifier)), "\u2014 witness.example " + "A" * 96 + "\n"
    note = signer.sign(Checkpoint(5, bytes(32)))
    assert verifier.open(note + witness) == verifier.open(note.replace("\n\n", "\n\n" + witness))
    for text in (f"other\n5\n{root}\n", f"{verifier.origin}\n05\n{root}\n", f"{verifier.origin}\n5\nAAAA\n"):
        with pytest.raises(ValueError, match="not a checkpoint"):
            verifier.open(signer.note(text))
    for cut in range(len(note)):
        with pytest.raises(ValueError, match="sign"):
            verifier.open(note[:cut])


def test_an_event_leaves_out_what_is_empty_but_not_what_is_zero():
    body = event.encode_unmasked("action.end", 0.5, {"status": 0, "reason": None, "rules": (), "user": "ana"}, "an-id")
    assert (
        body == b'{"v":1,"id":"an-id","time":"1970-01-01T00:00:00.500000Z","type":"action.end","status":0,"user":"ana"}'
    )


@pytest.mark.slow
@settings(derandomize=True)
@given(st.text(st.one_of(st.characters(codec="utf-8"), st.sampled_from("\x1b\x7f\x9b\u202e\n")), min_size=1))
def test_any_text_comes_back_whole_from_one_harmless_line(text):
    body = event.encode_unmasked("action", 0, {"text": text})
    assert json.loads(unframe(frame(body)))["text"] == text
    assert not set(body.decode()) & set("\x1b\x7f\x9b\u202e\n")


def test_a_changed_or_cut_line_is_not_taken():
    line = frame(b'{"a":1}')
    assert [unframe(line[:cut]) for cut in range(len(line))] == [None] * len(line)
    assert unframe(line.replace(b":1", b":2")) is None
