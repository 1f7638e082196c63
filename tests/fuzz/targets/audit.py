import hashlib
import io

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from bastion.audit import bundle, event, verify_bundle
from bastion.audit.checkpoint import Checkpoint, Signer, Verifier
from bastion.audit.journal import frame, unframe
from bastion.audit.merkle import Tree, body_digest, leaf
from tests.fuzz.target import target

_SIGNER = Signer(Ed25519PrivateKey.from_private_bytes(bytes(32)))
_CHECKPOINT = Checkpoint(7, bytes(32))
_SALT = bytes(16)
_EMPTY = hashlib.sha256().hexdigest().encode()


@target(seeds=[frame(b'{"type":"login"}'), "a\tb\n\u2028\x9b".encode()])
def journal_lines(choice, data):
    if body := unframe(data):
        assert frame(body) == data
    line = frame(event.encode_unmasked("action", choice, {"text": data.decode(errors="replace")}))
    assert line.count(b"\n") == 1 and b"\t" not in line and unframe(line)
    assert unframe(line[: choice % len(line)]) is None


@target(ValueError, seeds=[_SIGNER.sign(_CHECKPOINT).encode(), str(_SIGNER.verifier).encode()])
def checkpoints(choice, data):
    text = data.decode()
    if choice % 3 == 0:
        assert _SIGNER.verifier.open(text) == _CHECKPOINT, "a forged checkpoint was taken"
    elif choice % 3 == 1:
        assert str(Verifier.parse(text)) == text
    else:
        _SIGNER.verifier.open(_SIGNER.note(text.partition("\n—")[0]))


def _signed(bodies):
    """A bundle of these events, as the holder of the key could make it."""
    tree, lines = Tree(), []
    for seq, body in enumerate(bodies, 1):
        digest = body_digest(_SALT, body.encode())
        tree.append(leaf(seq, seq, digest))
        facts = {"digest": bundle.encode(digest), "salt": bundle.encode(_SALT), "body": body}
        lines.append(bundle.line("event", seq=seq, time=seq, **facts))
    note = _SIGNER.sign(Checkpoint(tree.size, tree.root()))
    data = b"".join([bundle.line("bundle", version=1, checkpoint=note, filters={}, created="now"), *lines])
    manifest = bundle.manifest_text(_SIGNER.verifier.origin, hashlib.sha256(data).digest())
    return data + bundle.line("manifest", note=_SIGNER.note(manifest))


_WHOLE = _signed(['{"type":"login"}'])
_OTHER_RECORDS = b"".join(
    [
        bundle.line("erased", seq=2, time=2, digest=bundle.encode(bytes(32))),
        bundle.line("omitted", seq=3, hashes=bundle.encode(bytes(64))),
        bundle.line("policy", version="a") + bundle.line("data", base64="YQ==") + bundle.line("file", name="a"),
        bundle.line("checkpoint", note=_SIGNER.sign(_CHECKPOINT)),
    ]
)


@target(
    seeds=[
        _WHOLE,
        _WHOLE.replace(b'{"record":"manifest"', _OTHER_RECORDS + b'{"record":"manifest"'),
        b'{"type":"action.end","session":"s","step":1,"recording":"r","recording_sha256":"%b"}\n' % _EMPTY
        + b'{"type":"retention","before":"2030-01-01T00:00:00Z","period":"7d","files":[[1,1]],"events":[]}\n'
        + b'{"type":"action","policy":"p"}',
    ]
)
def bundles(choice, data):
    """With an odd choice, the input's lines are events in a bundle that is otherwise sound."""
    file = _signed(data.decode(errors="replace").split("\n")) if choice & 1 else data
    report = verify_bundle.verify(io.BytesIO(file), _SIGNER.verifier, {})
    assert choice & 1 or report.problems or report.events == 1, "a forged bundle was taken"
