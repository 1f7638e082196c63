import pytest

from bastion.masking import Engine
from tests.bastion.masking.samples import WIDEST


@pytest.fixture(scope="package")
def engine():
    return Engine(WIDEST)


@pytest.fixture(scope="package")
def masker(engine):
    return engine.masker(WIDEST)


@pytest.fixture(scope="package")
def run(masker):
    """Feeds chunks to a new stream, and returns what was shown, what was stored, and the counts."""

    def run(chunks, terminal=True, masker=masker):
        stream = masker.stream(terminal)
        shown, stored = zip(*[*map(stream.feed, chunks), stream.close()], strict=True)
        assert not stream.is_buffering
        assert stream.slips == 0
        assert stream.altered == (b"".join(shown) != b"".join(chunks))
        return b"".join(shown), b"".join(stored), stream.counts

    return run
