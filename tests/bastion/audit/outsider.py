"""A verifier written from docs/internals/bundle-format.md, RFC 6962 and C2SP. It imports nothing of the product."""

import base64
import hashlib
import json
from datetime import datetime

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

decode = base64.b64decode


def sha256(data):
    return hashlib.sha256(data).digest()


def root(leaf_hashes):
    """RFC 6962 section 2.1: split at the largest power of two that is smaller than the count."""
    if len(leaf_hashes) < 2:
        return leaf_hashes[0] if leaf_hashes else sha256(b"")
    split = 1
    while split * 2 < len(leaf_hashes):
        split *= 2
    return sha256(b"\x01" + root(leaf_hashes[:split]) + root(leaf_hashes[split:]))


def open_note(note, key):
    """The lines of a signed note's text."""
    name, key_id, material = key.strip().split("+", 2)
    material = decode(material)
    assert material[0] == 1 and sha256(name.encode() + b"\n" + material)[:4].hex() == key_id
    text, signatures = note.rsplit("\n\n", 1)
    dash, signer, blob = signatures.removesuffix("\n").split(" ")
    assert (dash, signer, decode(blob)[:4].hex()) == ("\N{EM DASH}", name, key_id) and note.endswith("\n")
    Ed25519PublicKey.from_public_bytes(material[1:]).verify(decode(blob)[4:], text.encode() + b"\n")
    return text.split("\n")


def check(data, key, older=()):
    """Returns the events by number, and the files and policies by their hashes."""
    *lines, last = data.splitlines(keepends=True)
    origin = key.split("+")[0]
    signed = ["bastion-bundle/v1", origin, base64.b64encode(sha256(b"".join(lines))).decode()]
    assert open_note(json.loads(last)["note"], key) == signed
    header, *records = map(json.loads, lines)
    leaves, events, erased, contents, notes = [], {}, {}, [], [header["checkpoint"], *older]
    for record in records:
        kind = record["record"]
        assert record.get("seq", len(leaves) + 1) == len(leaves) + 1
        if kind in ("event", "erased"):
            place = record["seq"].to_bytes(8, "big") + record["time"].to_bytes(8, "big")
            leaves.append(sha256(b"\x00" + place + decode(record["digest"])))
        if kind == "event":
            assert sha256(decode(record["salt"]) + record["body"].encode()) == decode(record["digest"])
            events[record["seq"]] = json.loads(record["body"])
        elif kind == "erased":
            erased[record["seq"]] = record["time"]
        elif kind == "omitted":
            assert header["partial"]
            hashes = decode(record["hashes"])
            leaves += [hashes[at : at + 32] for at in range(0, len(hashes), 32)]
        elif kind == "checkpoint":
            notes.append(record["note"])
        elif kind in ("policy", "file"):
            contents.append(b"")
        elif kind == "data":
            contents[-1] += decode(record["base64"])
    assert open_note(header["checkpoint"], key)[1] == str(len(leaves))
    for note in notes:
        name, size, hashed = open_note(note, key)
        assert name == origin and int(size) <= len(leaves) and decode(hashed) == root(leaves[: int(size)])
    by_hash = {sha256(content).hex(): content for content in contents}

    def covering(seq, what):
        retention = (event for at, event in events.items() if event["type"] == "retention" and at > seq)
        return [event for event in retention if any(first <= seq <= last for first, last in event.get(what, ()))]

    for seq, time in erased.items():
        assert any(time / 1e6 < datetime.fromisoformat(e["before"]).timestamp() for e in covering(seq, "events"))
    for seq, event in events.items():
        if event["type"] in ("policy", "session.start", "action"):
            assert event["policy"] in by_hash
        if wanted := event.get("sha256" if event["type"] == "transcript" else "recording_sha256"):
            assert wanted in by_hash or covering(seq, "files")
    return events, by_hash
