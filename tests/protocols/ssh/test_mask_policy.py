"""A policy's kinds, fields, patterns and styles, through a real session."""

import pytest

from tests.harness.bastion import POLICY
from tests.harness.client import make_key
from tests.harness.sshd import PROMPT

MASK = {
    "id": "personal",
    "targets": ["web-*"],
    "detect": ["cpf", "phone", "secret"],
    "style": "partial",
    "fields": {"*.diagnosis": "health"},
    "patterns": {"staff": r"EMP-\d{6}"},
}
REVEAL = {"id": "doctor", "users": ["bruno"], "targets": ["web-1"], "reveal": ["health"]}


@pytest.fixture(scope="module")
def bastion(start_module_bastion):
    server = start_module_bastion(policy=POLICY | {"grant": [*POLICY["grant"], REVEAL], "mask": [MASK]})
    server.auditor = server.user("rita")
    return server


def leaks(bastion, *values):
    return [(path, value) for path, data in bastion.stored().items() for value in values if value.encode() in data]


def test_each_user_sees_their_own_view_and_the_disk_sees_nothing(bastion):
    command = "echo 529.982.247-25 +5511961234567 EMP-123456 diagnosis=asthma"
    shown = b"************25 ***********567 ********56 diagnosis="
    assert bastion.user("ana").ssh("web-1@bastion", command).stdout == shown + b"******\n"
    assert bastion.user("bruno").ssh("web-1@bastion", command).stdout == shown + b"asthma\n"
    end = bastion.event("action.end", user="bruno")
    assert (end["masked"], end["revealed"]) == ({"cpf": 1, "phone": 1, "staff": 1}, {"health": 1})
    bastion.event("transcript", session=end["session"])
    assert leaks(bastion, "asthma", "*25 ", "961234567", "EMP-123456") == []


def test_a_real_private_key_is_masked_to_its_end_and_the_shell_goes_on(bastion, sshd):
    make_key(sshd.home / "shown_key", "rsa")
    shell = bastion.user("ana").terminal("ssh", "web-1@bastion")
    shell.type("cat shown_key; head -3 shown_key; echo $((6 * 7)) is all.\n")
    shell.expect("42 is all.")
    lines = (sshd.home / "shown_key").read_text().splitlines()[1:-1]
    assert [line for line in lines if line.encode() in shell.output] == []
    assert leaks(bastion, *lines[:-1]) == []


def test_a_field_typed_key_by_key_shows_to_its_typist_and_not_in_the_recording(bastion):
    shell = bastion.user("ana").terminal("ssh", "web-1@bastion")
    shell.expect(PROMPT)
    for key in "diagnosis=measles":
        shell.type(key)
        shell.expect(key)
    shell.type("; exit\n")
    shell.wait()
    bastion.event("action.end", masked={"health": 1})
    assert leaks(bastion, "measles") == []
