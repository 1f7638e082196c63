"""`bastion mask`."""

import json
import random
import subprocess
import sys

import pytest

COMMAND = [sys.executable, "-m", "bastion", "mask"]
TEXT = "\ufeffid,cpf,to\r\n1,529.982.247-25,joão@example.com EMP-1 name=Ana\r\n"
POLICY = """version = 1
[[mask]]
id = "own"
targets = ["*"]
style = "partial"
detect = ["cpf"]
fields = { "*.name" = "name" }
patterns = { staff = 'EMP-\\d' }
"""


@pytest.fixture
def mask(forks):
    return lambda *options, data=None: forks.run([*COMMAND, *options], TEXT.encode() if data is None else data)


def test_it_keeps_the_length_and_counts_on_request(mask):
    done = mask("--counts")
    assert done.stdout.decode() == "\ufeffid,cpf,to\r\n1,**************,**************** EMP-1 name=***\r\n"
    assert json.loads(done.stderr) == {"cpf": 1, "email": 1, "name": 1}


def test_detect_picks_kinds(mask):
    done = mask("--detect", "Card, CPF")
    assert (done.stdout.decode(), done.stderr) == (TEXT.replace("529.982.247-25", "*" * 14), b"")


@pytest.mark.parametrize(("kinds", "said"), [("cfp", b"did you mean 'cpf'"), (",", b"names no kind")])
def test_a_wrong_kind_passes_nothing(mask, kinds, said):
    done = mask("--detect", kinds)
    assert (done.returncode, done.stdout) == (2, b"") and said in done.stderr


def test_a_policy_can_be_tried_on_a_sample(mask, tmp_path):
    policy = tmp_path / "policy.toml"
    policy.write_text(POLICY)
    assert "1,************25,joão@example.com ****1 name=***" in mask("--policy", policy).stdout.decode()
    policy.write_text(POLICY.replace("cpf", "cfp"))
    done = mask("--policy", policy)
    assert (done.returncode, done.stdout) == (1, b"") and b"mask.own.detect" in done.stderr


def test_binary_passes(mask):
    data = random.Random(1).randbytes(300_000)
    assert mask("--detect", "cpf,card,secret", data=data).stdout == data


@pytest.mark.slow
def test_a_pause_releases_the_tail_and_the_slip_is_told():
    with subprocess.Popen(COMMAND, stdin=-1, stdout=-1, stderr=-1, bufsize=0) as process:
        process.stdin.write(b"529.982")
        assert process.stdout.read(7) == b"529.982"
        out, err = process.communicate(b".247-25\n")
    assert out == b"*******\n" and b"paused inside a value" in err
