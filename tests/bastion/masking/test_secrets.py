import random
from itertools import pairwise

import pytest

from bastion.masking import MaskPlan
from benchmarks.masking import secrets
from tests.bastion.masking.samples import plain
from tests.bastion.masking.secret_samples import SECRET_CASES

URL = "postgres://app:s3cret@db.example.com/shop"


@pytest.mark.parametrize(
    "kinds", [{"email"}, {"secret"}, {"email", "secret"}], ids=lambda kinds: "+".join(sorted(kinds))
)
def test_a_urls_password_is_masked_and_its_host_is_not(engine, kinds):
    assert engine.masker(MaskPlan(frozenset(kinds))).redact(URL) == URL.replace("s3cret", "******")


def test_revealing_secrets_reveals_a_urls_password(engine):
    assert engine.masker(MaskPlan(frozenset({"email", "secret"}), reveal=frozenset({"secret"}))).text(URL) == URL


@pytest.mark.parametrize("prompt", [b"mysql> ", b"db:6379> ", b"Enter password: ", b"ana@web.example.com's password: "])
def test_prompts_are_not_held(masker, prompt):
    assert masker.stream(True).feed(prompt) == (prompt, prompt)


def test_a_password_at_the_end_of_a_pause_is_masked(masker):
    stream = masker.stream(True)
    assert stream.feed(b"mysql -phunter2")[0] + stream.release() == b"mysql -p*******"


@pytest.mark.sample(4)
@pytest.mark.parametrize(
    "form", ["mysql -pX", "curl -u", "Other programs' options", "Piped passwords", "URLs", "Hashes"]
)
def test_generated_passwords_are_masked_whole(masker, form):
    assert secrets.share(masker, secrets.FORMS[form], 100) >= secrets.REQUIRED


@pytest.mark.slow
def test_cuts_change_nothing_in_spliced_cases(engine, run):
    masker, dice = engine.masker(MaskPlan(frozenset({"secret", "email", "card"}))), random.Random(1)
    cases = [*map(plain, SECRET_CASES)]
    for _ in range(150):
        data = b"".join(case[dice.randrange(40) :][: dice.randrange(200)] for case in dice.sample(cases, 5))
        edges = [0, *sorted(dice.choices(range(len(data)), k=40)), len(data)]
        assert run([data[start:end] for start, end in pairwise(edges)], masker=masker) == run([data], masker=masker)
