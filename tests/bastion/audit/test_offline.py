"""What `audit verify BUNDLE` says of files that it cannot use."""

import errno

from click.testing import CliRunner

from bastion.audit.checkpoint import LONGEST_NOTE
from bastion.cli import offline
from tests.harness.history import History


def test_each_unusable_file_is_named(storage, tmp_path, monkeypatch):
    def refusal(*words):
        done = CliRunner().invoke(offline.verify, ["bundle", "--key", past.key, *words])
        assert done.exit_code
        return done.output

    def unreadable(*_):
        raise OSError(errno.EIO, "Input/output error")

    past = History(storage, tmp_path)
    monkeypatch.chdir(tmp_path)
    for name, data in {"bundle": past.export(), "long": b"x" * (LONGEST_NOTE + 1), "binary": b"\x80"}.items():
        (tmp_path / name).write_bytes(data)
    for name, said in {"long": "it is longer than", "binary": "it is not text", "absent": "it cannot be read"}.items():
        assert f"the checkpoint {name} cannot be used: {said}" in refusal("--checkpoint", name)
    assert "a folder that does not exist yet" in refusal("--extract", ".")
    assert "the bundle cannot be extracted" in refusal("--extract", "bundle/below")
    monkeypatch.setattr(offline.verify_bundle, "verify", unreadable)
    assert "the bundle cannot be read: Input/output error" in refusal()
