"""An operator's patterns, against RE2 run on the whole text."""

import pytest
import re2
from hypothesis import given, settings
from hypothesis import strategies as st

from bastion.masking import Engine, MaskPlan

PATTERNS = [r"ab+c", r"\bab\b", r"(?i)A{2,3}[^a\s]", r"^a|c$", r"\Qa.\Eb?", r"[[:digit:]\]]+é", r"\pL\x{e9}|a(?:bc)*1"]


def masker_for(pattern):
    plan = MaskPlan(frozenset(), patterns=frozenset({("own", pattern)}))
    return Engine(plan).masker(plan)


@pytest.mark.sample(3)
@pytest.mark.parametrize("pattern", PATTERNS)
@settings(derandomize=True, deadline=None, database=None)
@given(text=st.text("aabbc1é.] \n", max_size=20))
def test_a_stream_finds_what_re2_finds(run, pattern, text):
    expected = "\n".join(re2.sub(pattern, lambda found: "*" * len(found[0]), line) for line in text.split("\n"))
    assert run([bytes([byte]) for byte in text.encode()], masker=masker_for(pattern))[0].decode() == expected


def test_only_what_may_yet_match_is_held():
    stream = masker_for(r"(?i)emp-\d{6}").stream(True)
    assert stream.feed(b"Employee EMP-12")[0] == b"Employee "
    assert stream.feed(b"x")[0] == b"EMP-12x"


@pytest.mark.parametrize("pattern", [r"a.*z", r"(a+)+z", r"a+"])
def test_an_endless_line_is_neither_held_nor_read_again_and_again(run, pattern):
    masker, line = masker_for(pattern), b"a" * 20_000 + b"z"
    assert len(masker.stream(False).feed(line)[0]) >= len(line) - 256
    assert run([line], masker=masker) == run(
        [line[start : start + 97] for start in range(0, len(line), 97)], masker=masker
    )


def test_a_short_text_with_no_trigger_is_still_searched_for_a_pattern():
    masker = masker_for(r"EMP-\d{6}")
    assert masker.text("EMP-123456") == masker.redact("EMP-123456") == "*" * 10
