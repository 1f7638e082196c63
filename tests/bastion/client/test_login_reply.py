"""What a server says cannot become an option, a command or trust in other hosts."""

import click
import pytest

from bastion.client.login_reply import parse
from tests.harness.login_reply import AUTHORITY, KEY, answer, certificate, public


def test_only_the_authoritys_key_and_ssh_targets_are_taken():
    assert answer().authorities == (public(AUTHORITY),)
    assert answer().targets == {"web-1": "deploy"}


@pytest.mark.parametrize("word", ["*", "a b", "a,b", "a\n  LocalCommand true", "a\n", "-oX", "$(a)", "%h", '"', ""])
def test_a_word_that_ssh_would_interpret_is_never_written(word):
    targets = [
        {"target": word, "protocol": "ssh", "logins": ["deploy"]},
        {"target": "web-2", "protocol": "ssh", "logins": [word]},
    ]
    assert answer(targets=targets).targets == {}
    assert len(answer(targets=targets).unusable) == 2
    with pytest.raises(click.ClickException, match="not a host name"):
        answer(host=word)


def test_a_name_cannot_drive_the_terminal():
    assert answer(user="ana\x1b[2J").user == "ana?[2J"


@pytest.mark.parametrize(
    ("changes", "problem"),
    [
        ({"certificate": certificate(AUTHORITY)}, "no certificate for this machine's key"),
        ({"certificate": certificate(KEY) * 2}, "no certificate"),
        ({"known_hosts": ""}, "no host CA"),
        ({"targets": [{}]}, "has no 'protocol'"),
        ({"targets": 3}, "cannot be used"),
        ({"expires": "soon"}, "soon"),
    ],
)
def test_a_malformed_answer_is_explained(changes, problem):
    with pytest.raises(click.ClickException, match=problem):
        answer(**changes)


def test_an_ordinary_ssh_server_is_not_a_bastion():
    with pytest.raises(click.ClickException, match="Is that address a bastion"):
        parse(b"Welcome!\n", public(KEY))
