"""A stream's jobs take long work out of its steps, and change no result."""

import pytest

from bastion.masking import KINDS, MaskPlan
from bastion.masking.detectors.secrets import places
from bastion.masking.layouts.finder import Findings

FLOODS = [b"pin=" * 150, b"name=A " * 90, b"curl -u a:b " * 50, b"password: " + b"x1" * 300]
WRAPPED = b" a | b\n---+---\n" + b" pin=4821 x.| ana@exam.\n.y         .|.ple.com .\n" * 15


@pytest.mark.parametrize("terminal", [False, True])
@pytest.mark.parametrize("text", [*FLOODS, WRAPPED], ids=lambda text: text[:6].decode())
def test_jobs_change_nothing_even_if_they_prove_needless(engine, text, terminal):
    def run(with_jobs):
        stream, outputs = engine.masker(MaskPlan(KINDS)).stream(terminal), []
        stream.resize(80, 24)
        for final, step in (
            (False, lambda: stream.feed(text)),
            (False, stream.release),
            (True, stream.release),
            (True, lambda: stream.feed(b"z")),
            (True, stream.close),
        ):
            kept = [job() for job in stream.jobs(final=final)] if with_jobs else []
            outputs.append(step())
            kept.clear()
        return outputs, stream.counts

    assert run(True) == run(False)


@pytest.mark.parametrize("final", [False, True])
@pytest.mark.parametrize("text", FLOODS[:3], ids=lambda text: text[:6].decode())
def test_jobs_leave_the_end_of_a_flood_little_to_read(engine, monkeypatch, text, final):
    def reads(with_jobs):
        stream, calls = engine.masker(MaskPlan(KINDS)).stream(False), []
        stream.feed(text)
        for job in stream.jobs(final=final) if with_jobs else ():
            job()
        with monkeypatch.context() as patch:
            for owner, name in ((places, "_rest_of_line"), (Findings, "by_kind")):
                real = getattr(owner, name)
                patch.setattr(owner, name, lambda *given, real=real: calls.append(1) or real(*given))
            stream.close() if final else stream.release()
        return len(calls)

    assert reads(True) < reads(False)
