"""Two spools on one bucket. Each test runs on a bucket in memory, and among the heavy tests on SeaweedFS too."""

import contextlib
import os
import random

import pytest

from recordings import remote, spool, uploader
from recordings.bucket import split
from recordings.frames import Damaged
from recordings.remote import FULL_PIECE, piece_key, pieces
from recordings.spool import Spool
from recordings.storage import NotYetUploaded, Unavailable
from recordings.uploader import Uploader
from tests.harness.waiting import until
from tests.recordings.support import KEY, NAME, Faulty, Memory, digest_of, read


@pytest.fixture(params=["memory", pytest.param("seaweedfs", marks=pytest.mark.heavy)])
def bucket(request, monkeypatch):
    monkeypatch.setattr(uploader, "PAUSE_SECONDS", 0)
    monkeypatch.setattr(uploader, "HEAD_START_SECONDS", 0)
    monkeypatch.setattr(spool, "ARRIVAL_SECONDS", 0)
    return Faulty(Memory() if request.param == "memory" else request.getfixturevalue("s3").bucket())


@pytest.fixture
def closed():
    """The logged hashes of the recordings that have ended and have no transcript yet."""
    return {}


def node(root, bucket, closed):
    root.mkdir()
    return Spool(root, KEY, bucket, closed.get)


@pytest.fixture
def here(tmp_path, bucket, closed):
    return node(tmp_path / "here", bucket, closed)


@pytest.fixture
def there(tmp_path, bucket, closed):
    return node(tmp_path / "there", bucket, closed)


@pytest.fixture
def sender(here):
    with contextlib.closing(Uploader(here)) as made:
        yield made


@pytest.fixture
def sink(here):
    with contextlib.closing(here.create(NAME)) as made:
        yield made


def send(sender):
    until(lambda: not sender.step().files, "the uploads to catch up")


def test_another_node_follows_a_recording_into_its_finished_object(here, there, sink, sender, bucket):
    rng, written = random.Random(9), b"first"
    sink.write(written)
    send(sender)
    with there.open(NAME) as following:
        seen = following.read()
        for _ in range(12):
            data = rng.randbytes(rng.choice([1, 300, FULL_PIECE - 100, FULL_PIECE, 3 * FULL_PIECE]))
            sink.write(data)
            written += data
            send(sender)
            seen += following.read()
            assert seen == written
        assert len(pieces(bucket, NAME)) > 3
        sink.write(b"never sent as a piece")
        digest = sink.close()
        here.deliver([NAME])
        sender.release(NAME)
        assert following.read() == b"never sent as a piece"
    assert list(bucket.sizes("")) == [NAME] and not list(here.files())
    assert here.digest(NAME) == there.digest(NAME) == digest


def test_the_bucket_gets_it_encrypted_and_at_the_end_compressed(here, sink, sender, bucket):
    sink.write(b"the same words " * 5000)
    send(sender)
    assert b"words" not in bucket.get(piece_key(NAME, 0), 0, 1 << 20).data
    sink.close()
    here.compact(NAME)
    assert dict(here.files())[NAME] == pieces(bucket, NAME)[0] > 75_000
    here.deliver([NAME])
    assert bucket.sizes(NAME)[NAME] < 1000


def test_a_quiet_recording_costs_no_requests_and_a_slow_one_one_object(sink, sender, bucket):
    for _ in range(5):
        sink.write(b"k")
        send(sender)
        sender.step()
    assert bucket.written == [piece_key(NAME, 0)] * 5


def test_many_recordings_take_turns_within_the_rate(here, sender, bucket, monkeypatch):
    monkeypatch.setattr(uploader, "FILES_A_SECOND", 4)
    with contextlib.ExitStack() as stack:
        for number in range(10):
            stack.enter_context(contextlib.closing(here.create(f"day/s.{number}.cast"))).write(b"x")
        assert sender.step().files == 10
        until(lambda: len(bucket.written) >= 4)
        sender._threads.shutdown()
        assert len(bucket.written) == 4


def test_with_the_bucket_away_writing_goes_on_and_nothing_is_called_missing(here, there, sink, sender, bucket):
    bucket.away = True
    sink.write(b"kept")
    backlog = until(lambda: (now := sender.step()).away and now)
    assert (backlog.files, backlog.size) == (1, dict(here.files())[NAME])
    here.publish_backlog(backlog)
    assert here.backlog().away and here.backlog().size == backlog.size
    assert read(here) == b"kept"
    for look in (there.open, there.exists, there.digest, there.remove, there.adopt):
        with pytest.raises(Unavailable):
            look(NAME)
    sink.close()
    with pytest.raises(Unavailable):
        here.deliver([NAME])
    bucket.away = False
    sender.release(NAME)
    assert here.is_local(NAME)
    send(sender)
    assert read(there) == b"kept" and sender.failure is None


def test_a_piece_that_got_no_answer_goes_again_unchanged(there, sink, sender, bucket):
    first = os.urandom(FULL_PIECE)
    sink.write(first)
    bucket.mute = True
    until(lambda: sender.step().away)
    with there.open(NAME) as following:
        assert following.read() == first
        sink.write(b"more")
        for _ in range(2):
            count = len(bucket.written)
            until(lambda: sender.step() and len(bucket.written) > count)  # noqa: B023
        bucket.mute = False
        send(sender)
        assert following.read() == b"more"


def test_a_new_keeper_goes_on_where_the_last_one_stopped(here, there, sink, sender, bucket):
    parts = [os.urandom(FULL_PIECE), b"tail", b" and more"]
    for part in parts[:2]:
        sink.write(part)
        send(sender)
    sink.write(parts[2])
    bucket.written.clear()
    with contextlib.closing(Uploader(here)) as second:
        send(second)
    assert bucket.written == [piece_key(NAME, max(pieces(bucket, NAME)))] != [piece_key(NAME, 0)]
    assert read(there) == b"".join(parts)


def test_one_that_has_ended_is_late_until_all_of_it_is_there(there, sink, sender, closed):
    closed[NAME] = digest_of(b"one two").sha256
    for part in (b"one", b" two"):
        for look in (there.open, there.exists, there.digest):
            with pytest.raises(NotYetUploaded, match="has not reached"):
                look(NAME)
        sink.write(part)
        send(sender)
    assert there.exists(NAME) and read(there) == b"one two"


def test_one_that_nobody_awaits_is_missing(there):
    assert not there.exists(NAME)
    with pytest.raises(FileNotFoundError):
        there.open(NAME)


def test_an_empty_one_is_there(here, there, sink):
    sink.close()
    here.deliver([NAME, "day/absent"])
    assert there.exists(NAME) and there.digest(NAME) == digest_of(b"")


@pytest.mark.parametrize("change", [lambda data: data[:-1], lambda data: data + b"x", lambda data: data[:-1] + b"\1\2"])
def test_a_change_is_found_whether_made_in_the_spool_or_in_the_bucket(here, there, sink, bucket, tmp_path, change):
    sink.write(b"evidence")
    sink.close()
    here.deliver([NAME])
    bucket.put(NAME, [change(bucket.get(NAME, 0, 1000).data)])
    with pytest.raises(Damaged):
        there.digest(NAME)
    path = tmp_path / "here" / NAME
    path.write_bytes(change(path.read_bytes()))
    here.deliver([NAME])
    assert bucket.get(NAME, 0, 1000).data == path.read_bytes()


def test_a_reader_survives_the_object_being_written_again_but_not_erased(here, there, sink, monkeypatch):
    monkeypatch.setattr(remote, "_SLICE", 100_000)
    data = os.urandom(700_000)
    sink.write(data)
    sink.close()
    here.deliver([NAME])
    with there.open(NAME) as first, there.open(NAME) as second:
        start = first.read(10)
        here.deliver([NAME])
        assert start + first.read() == data
        here.remove(NAME)
        with pytest.raises(FileNotFoundError):
            second.read()


def test_erasing_takes_the_pieces_too_and_no_neighbour(here, there, sink, sender, bucket):
    for _ in range(3):
        sink.write(os.urandom(FULL_PIECE))
        send(sender)
    here.deliver([NAME])
    bucket.put(f"{NAME}2", [b"another"])
    assert there.remove(NAME) and not there.remove(NAME)
    assert list(bucket.sizes("")) == [f"{NAME}2"]


def test_what_a_lost_node_had_sent_is_adopted_and_stands_if_the_node_returns(here, there, sink, sender, bucket):
    sink.write(b"sent")
    send(sender)
    sink.write(b" and not sent")
    sink.close()
    there.adopt(NAME)
    assert there.is_own(NAME) and there.salvage(NAME) == digest_of(b"sent")
    there.deliver([NAME])
    there.release(NAME)
    here.rescue([NAME])
    here.release(NAME)
    assert read(here) == b"sent"
    assert set(bucket.sizes("")) == {NAME, f"{NAME}~other"}
    here.remove(NAME)
    assert not bucket.sizes("")


@pytest.mark.parametrize(
    "url", ["s3://", "s3:///a", "https://bucket/a", "s3://bucket/../a", "s3://bucket//a", "s3://bucket/a~"]
)
def test_a_bad_address_is_refused(url):
    with pytest.raises(ValueError, match="s3://BUCKET/PREFIX"):
        split(url)


def test_an_address_is_split():
    assert split("s3://acme") == split("S3://acme/") == ("acme", "")
    assert split("s3://acme/a/b") == split("s3://acme/a/b/") == ("acme", "a/b/")
