"""What only a real S3 store shows. tests/recordings/test_spool.py runs on it too."""

import os
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import pytest

from recordings.spool import Spool
from recordings.storage import Unavailable
from tests.harness.daemon import free_port
from tests.harness.s3 import BUCKET, CREDENTIALS
from tests.harness.waiting import until

pytestmark = pytest.mark.heavy


def test_a_large_recording_goes_up_in_parts_and_comes_back_in_little_memory(s3, tmp_path):
    spool, name = Spool(tmp_path, bytes(32), s3.bucket(), lambda name: None), "day/large.1.cast"
    spool.bucket.check()
    sink = spool.create(name)
    for _ in range(64):
        sink.write(os.urandom(1 << 20))
    digest = sink.close()
    tracemalloc.start()
    try:
        spool.deliver([name])
        spool.release(name)
        assert not spool.is_local(name) and spool.digest(name) == digest
        assert tracemalloc.get_traced_memory()[1] < 40 << 20
    finally:
        tracemalloc.stop()


def test_an_upload_that_breaks_off_leaves_nothing(s3):
    def blocks():
        yield bytes(11 << 20)
        raise OSError("the disk failed")

    bucket = s3.bucket()
    with pytest.raises(OSError, match="the disk failed"):
        bucket.put("large", blocks())
    assert not bucket.sizes("") and not s3.client.list_multipart_uploads(Bucket=BUCKET).get("Uploads")


def test_a_listing_goes_past_its_first_page(s3):
    bucket, keys = s3.bucket(), {f"day/many~{number:04}" for number in range(1010)}
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda key: bucket.put(key, []), keys))
    assert set(bucket.sizes("day/many")) == keys


def test_a_wrong_setting_is_named_and_never_reads_as_a_missing_object(s3):
    wrong = {
        "NoSuchBucket": s3.bucket("s3://absent/prefix"),
        "SignatureDoesNotMatch": s3.bucket(credentials=(CREDENTIALS[0], "wrong")),
        "CERTIFICATE_VERIFY_FAILED": s3.bucket(ca_file=None),
        "Could not connect": s3.bucket(endpoint=f"http://127.0.0.1:{free_port()}"),
    }
    for cause, bucket in wrong.items():
        with pytest.raises(Unavailable, match=cause):
            bucket.get("day/any", 0, 1)


def test_a_store_that_answers_nothing_is_given_up_and_tried_again(s3, monkeypatch):
    monkeypatch.setattr("recordings.bucket._READ_SECONDS", 1)
    bucket = s3.bucket(endpoint=f"http://127.0.0.1:{s3.plain_port}")
    with s3.frozen(), pytest.raises(Unavailable, match="timeout"):
        bucket.check()

    def works():
        try:
            return bucket.check() is None
        except Unavailable:
            return False

    until(works, "the store to be tried again")


def test_check_connect_tries_the_bucket(s3, start_bastion):
    bastion = start_bastion({"targets": {"web-1": None}, "storage": s3.storage(s3.place())}, {}, serve=False)
    assert "ok: storage.recordings: " in bastion.local("check", "--connect")
    bastion.configure({"storage": {"s3_secret_key": {"file": s3.folder / "access"}}})
    done = bastion.run("check", "--connect")
    assert done.returncode == 1 and "failed: storage.recordings: " in done.stdout and "Signature" in done.stdout
