"""Bundles: what they prove, and that every change to one, or to the store behind it, is found."""

import base64
import hashlib
import io
import json
import random
import tracemalloc

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from bastion.audit import bundle
from bastion.audit.bundle import unpack
from bastion.audit.checkpoint import Checkpoint, Signer
from tests.bastion.audit import outsider
from tests.harness.history import POLICY, VERSION, History

pytestmark = pytest.mark.sample(3)


@pytest.fixture
def past(storage, tmp_path):
    history = History(storage, tmp_path)
    history.session("first", 50)
    history.session("second", 40, user="bruno")
    history.session("third", 30)
    return history


def records(data):
    return [json.loads(line) for line in data.splitlines()]


def joined(found):
    return b"".join(bundle.line(**record) for record in found)


def resigned(past, found):
    """What the holder of the key could make, so that the manifest cannot be what gives it away."""
    data, signer = joined(found[:-1]), Signer(past.storage.authorities.log_key)
    text = bundle.manifest_text(signer.verifier.origin, hashlib.sha256(data).digest())
    return data + bundle.line("manifest", note=signer.note(text))


def test_an_outsider_can_check_a_whole_bundle(past):
    data = past.export()
    events, files = outsider.check(data, past.key)
    assert list(events) == list(range(1, 17)) and files[VERSION] == POLICY
    assert b"output of second" in files[events[9]["recording_sha256"]]
    assert past.bundle_problems(data) == "" and records(data)[0]["partial"] is False


def test_a_partial_bundle_says_so_and_shows_nothing_of_the_rest(past):
    data = past.export(user="BRUNO")
    events, files = outsider.check(data, past.key)
    assert {event["user"] for event in events.values()} == {"bruno"} and len(events) == 4
    assert b"first" not in data + b"".join(files.values())
    assert records(data)[0]["partial"] is True and past.bundle_problems(data) == ""


def test_even_a_partial_bundle_is_consistent_with_every_earlier_checkpoint(past):
    notes = []
    for number in range(20):
        past.add(1, "login", user="bruno" if number == 7 else "ana")
        notes.append(past.checkpoint())
    data = past.export(user="bruno")
    assert past.bundle_problems(data, notes) == "" and outsider.check(data, past.key, notes)
    signer = Signer(past.storage.authorities.log_key)
    assert "the log was rewritten" in past.bundle_problems(data, [signer.sign(Checkpoint(19, bytes(32)))])
    past.add(0, "login")
    assert "the log was cut off, or the bundle is the older" in past.bundle_problems(data, [past.checkpoint()])


def test_a_log_that_its_own_operator_rewrote_fails_only_against_an_earlier_checkpoint(past):
    old = past.checkpoint()
    past.sql("DELETE FROM events; DELETE FROM checkpoints; DELETE FROM log_head;")
    (past.state / "checkpoint").unlink()
    past.storage.sealer.add([past.encode(1, "login") for _ in range(20)])
    assert past.bundle_problems() == ""
    assert past.bundle_problems(older=[old]) == "the first 16 events do not match old 0, so the log was rewritten"


@pytest.mark.parametrize("filters", [{}, {"user": "bruno"}])
def test_dropping_doubling_swapping_or_cutting_at_any_line_fails(past, filters):
    lines = past.export(**filters).splitlines(keepends=True)
    for at in range(len(lines)):
        before, line, after = lines[:at], lines[at : at + 1], lines[at + 1 :]
        swapped = [before + after[:1] + line + after[1:]] if after else []
        for changed in (before + after, before + line * 2 + after, before, *swapped):
            assert past.bundle_problems(b"".join(changed)), at


def test_changing_any_byte_or_any_value_fails_and_never_raises(past):
    past.erase(events=45)
    data, chance = past.export(user="bruno"), random.Random(6)
    for at in chance.sample(range(len(data) - 8), 600):
        other = chance.choice([byte for byte in b'09Az"{[\\,\x00\xff' if byte != data[at]])
        assert past.bundle_problems(data[:at] + bytes([other]) + data[at + 1 :]), at
    found = records(data)
    for at, record in enumerate(found):
        for key in record:
            for value in (None, -1, 2**63 - 1, 1.5, "", "é", [], {"a": []}):
                assert past.bundle_problems(joined([*found[:at], record | {key: value}, *found[at + 1 :]]))


def test_an_event_cannot_be_turned_into_its_hash_in_a_partial_bundle(past):
    found = records(past.export(user="bruno"))
    at, event = next((at, record) for at, record in enumerate(found) if "command of" in record.get("body", ""))
    entry = event["seq"].to_bytes(8) + event["time"].to_bytes(8) + base64.b64decode(event["digest"])
    found[at] = {"record": "omitted", "seq": event["seq"], "hashes": bundle.encode(outsider.sha256(b"\0" + entry))}
    assert "does not match its signed manifest" in past.bundle_problems(joined(found))
    found[0]["partial"] = False
    assert "left out of a bundle that claims to be whole" in past.bundle_problems(resigned(past, found))


def test_each_change_is_named_even_under_a_new_manifest(past):
    def said(change):
        found = records(data)
        change(found, {(record["record"], record.get("seq")): at for at, record in reversed([*enumerate(found)])})
        return past.bundle_problems(resigned(past, found))

    def drop(kind, seq=None, count=1):
        return lambda found, at: found.__delitem__(slice(at[kind, seq], at[kind, seq] + count))

    def edit(kind, seq=None, offset=0, **values):
        return lambda found, at: found[at[kind, seq] + offset].update(values)

    data = past.export()
    assert said(edit("event", 3, body="{}")) == "event 3 was changed"
    assert said(edit("event", 3, time=1)) == "among events 1 to 11, one was changed or moved"
    assert said(drop("event", 3)) == "event 3 is missing"
    assert "event 2 was moved" in said(lambda found, at: found.insert(at["event", 3], found.pop(at["event", 2])))
    assert "cut off: event 16 is missing" in said(drop("event", 16))
    assert "body of event 3 was erased, and no retention event" in said(edit("event", 3, record="erased"))
    assert said(edit("file", offset=1, base64="AAAA")) == "recording first.1 (day/first.1.cast) was changed"
    assert "recording first.1 (day/first.1.cast) is missing" in said(drop("file", count=2))
    assert said(edit("policy", offset=1, base64="AAAA")) == f"policy version {VERSION[:12]} was changed"
    assert said(drop("policy", count=2)) == f"policy version {VERSION[:12]} is missing"


@pytest.mark.parametrize(
    ("script", "said"),
    [
        ("UPDATE events SET body = body || ' ' WHERE seq = 8", "event 8 was changed"),
        ("UPDATE events SET body = body || ' ', digest = sha(salt, body || ' ') WHERE seq = 3", "changed or moved"),
        ("UPDATE events SET body = NULL, salt = NULL, user = NULL WHERE seq = 8", "event 8 was erased"),
        ("DELETE FROM events WHERE seq = 3", "event 3 is missing"),
        (
            "UPDATE events SET seq = -seq WHERE seq IN (2, 3); UPDATE events SET seq = 5 + seq WHERE seq < 0",
            "changed or moved",
        ),
        ("DELETE FROM events WHERE seq > 11; DELETE FROM checkpoints WHERE size > 11", "cut off"),
        ("UPDATE policies SET text = CAST('x' AS BLOB)", "was changed"),
        ("DELETE FROM policies", "is missing"),
    ],
)
def test_a_change_to_the_store_shows_in_whole_and_partial_bundles(past, script, said):
    past.sql(script)
    assert said in past.bundle_problems() and said in past.bundle_problems(past.export(user="bruno"))


def test_a_recording_that_was_changed_cut_or_removed_in_the_store_shows_in_both(past):
    name = "day/second.1.cast"
    path = past.state / "recordings" / name
    changes = (lambda: path.write_bytes(path.read_bytes()[:-9]), lambda: past.storage.recordings.put(name, b"x"))
    for change in (*changes, path.unlink):
        change()
        assert name in past.store_problems() and name in past.bundle_problems()


def test_no_name_leads_out_of_the_folder_that_a_bundle_is_unpacked_into(tmp_path):
    data = b"".join(bundle.line("file", name=name) for name in ("../up", f"{tmp_path}/root", "..", "a\\b"))
    assert unpack(io.BytesIO(data), tmp_path / "out", 1000) == len(list(tmp_path.glob("out/*"))) == 4
    assert [path.name for path in tmp_path.iterdir()] == ["out"]


def test_a_bom_and_crlf_do_not_matter(past):
    assert past.bundle_problems(b"\xef\xbb\xbf" + past.export().replace(b"\n", b"\r\n")) == ""


def test_another_key_cannot_sign_the_checkpoint_or_the_manifest(past):
    found, other = records(past.export()), Signer(Ed25519PrivateKey.generate())
    text = found[-1]["note"].partition("\n\n")[0] + "\n"
    forged = [*found[:-1], {"record": "manifest", "note": other.note(text)}]
    assert "manifest is not valid" in past.bundle_problems(joined(forged))
    found[0]["checkpoint"] = other.sign(Checkpoint(16, bytes(32)))
    assert "not signed by this log's key" in past.bundle_problems(joined(found))


@pytest.mark.parametrize(
    ("line", "times", "said"),
    [
        (b"x", 40 << 20, "longer than 16 MiB"),
        (b"[],", 3 << 20, "too many values"),
        (b'\\"', 2 << 20, "not JSON"),
        (b"[", 100_000, "not JSON"),
        (b'{"record":"erased","seq":9000000000000000000,"time":1,"digest":"' + b"A" * 43 + b'="}', 1, "are missing"),
    ],
    ids=["long", "wide", "quotes", "deep", "far"],
)
def test_a_hostile_bundle_gets_a_clear_error_in_bounded_memory(past, line, times, said):
    data = past.export().splitlines(keepends=True)[0] + line * times + b"\n"
    tracemalloc.start()
    try:
        problems, peak = past.bundle_problems(data), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert said in problems and peak < 80 << 20


@pytest.mark.parametrize(
    ("data", "said"),
    [
        (b"", "does not begin as one"),
        (b"[]\n", "it is not a JSON object"),
        (b'{"seq":1}\n', "does not begin as one"),
        ("{}".encode("utf-16"), "UTF-16"),
        (b'{"record":"bundle","version":2}\n', "version 2"),
    ],
)
def test_what_is_no_bundle_is_called_so(past, data, said):
    assert said in past.bundle_problems(data)


def test_a_bundle_that_stops_inside_a_line_is_said_to_be_cut_off(past):
    assert "cut off in the middle of it" in past.bundle_problems(past.export()[:-9])


def test_only_so_many_policy_versions_are_remembered(past, monkeypatch):
    monkeypatch.setattr("bastion.audit.verify_bundle._MOST_POLICIES", 2)
    for version in "ab":
        past.add(0, "policy", policy=version * 64)
    assert "more than 2 policy versions" in past.bundle_problems()
