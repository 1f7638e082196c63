"""Styles, `reveal`, and how a policy's masks add up."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

import pytest

from bastion.config.reader import TomlReader
from bastion.masking import Engine
from bastion.policy.masks import plan_for
from bastion.policy.model import read_policy
from tests.bastion.masking.samples import FORGE_TOKEN, WIDEST
from tests.harness.bastion import toml

TEXT = f"529.982.247-25 joão@example.com 4111 1111 1111 1111 {FORGE_TOKEN} name=Ana"


def styled(engine, style, key=b"one", **more):
    return engine.masker(replace(WIDEST, styles=frozenset((kind, style) for kind in WIDEST.kinds), **more), key)


def plan(*masks):
    problems = []
    text = toml({"mask": [{"id": f"m{number}", "targets": ["*"], **mask} for number, mask in enumerate(masks)]})
    policy = read_policy(TomlReader(Path("policy.toml"), problems), text.encode())
    assert problems == []
    return plan_for(policy.masks)


def test_partial_shows_an_end_or_a_domain_but_storage_does_not(engine, run, masker):
    partial = styled(engine, "partial")
    shown, stored, _ = run([TEXT.encode()], masker=partial)
    assert shown.decode() == f"************25 ****@example.com ***************1111 {'*' * 40} name=***"
    assert stored.decode() == partial.redact(TEXT) == masker.redact(TEXT)
    assert partial.text(TEXT) == shown.decode()


def test_a_token_is_the_same_for_one_value_kind_and_installation_only(engine):
    tokens = styled(engine, "token")
    token = tokens.text("529.982.247-25")
    assert token.startswith("cpf_") and "529" not in token
    assert token == tokens.text("52998224725") == tokens.field("cpf", "529 982 247 25")
    assert tokens.text("Ana@Example.com") == tokens.text("ana@example.com")
    others = (tokens.field("cpf", "52998224726"), tokens.field("pis", "52998224725"))
    assert token[4:] not in {other[4:] for other in (*others, styled(engine, "token", b"two").text("52998224725"))}


def test_in_a_stream_and_in_storage_token_acts_as_redact(engine, run, masker):
    assert run([TEXT.encode()], masker=styled(engine, "token"))[:2] == (masker.redact(TEXT).encode(),) * 2


def test_values_of_two_kinds_that_overlap_are_redacted(engine):
    assert styled(engine, "partial").text("52998224725@example.com") == "*" * 23


def test_reveal_lifts_its_own_kind_and_no_other_that_overlaps(engine):
    masker, counts = styled(engine, "redact", reveal=frozenset({"email"})), Counter()
    assert masker.text("ana@example.com 52998224725@example.com", counts) == "ana@example.com ***********@example.com"
    assert counts == {"email": 2, "cpf": 1}
    assert (masker.field("email", "a@b.co"), masker.field("name", "Ana")) == ("a@b.co", "***")


@pytest.mark.parametrize(
    ("one", "other", "wins"),
    [("token", "partial", "partial"), ("partial", "redact", "redact"), ("token", "token", "token")],
)
def test_the_stronger_style_wins_kind_by_kind(one, other, wins):
    masks = ({"detect": ["cpf", "card"], "style": one}, {"detect": ["cpf"], "style": other})
    assert plan(*masks).styles == plan(*masks[::-1]).styles == {("cpf", wins), ("card", one)}


def test_a_value_is_left_alone_only_if_every_mask_for_its_kind_says_so():
    lenient, text = {"detect": ["email"], "allow": ["Bot@GitHub.com"]}, "bot@github.com bot@github.com.br"

    def masked(*masks):
        return Engine(plan(*masks)).masker(plan(*masks)).redact(text)

    assert masked(lenient) == masked(lenient, {"detect": ["cpf"]}) == "bot@github.com *****************"
    assert masked(lenient, {"detect": ["email"]}) == "************** *****************"


def test_only_fields_written_star_key_show_in_streams():
    assert plan({"fields": {"*.Diagnosis": "health", "customers": {"name": "name"}, "*.a.b": "x"}}).keys == {
        ("health", "diagnosis")
    }
