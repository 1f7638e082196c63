"""The reference has exactly the types of event and the codes that exist, and every key that is logged unmasked."""

import ast
from functools import cache

from bastion.audit import event
from bastion.notify.notice import TEST
from protocols.contract.errors import Code
from tests.manual.pages import DOCS, ROOT, listed, prose, section

PAGE = DOCS / "reference/events.md"
# The functions and methods that make an event. The first string that one is given is the event's type.
WRITERS = {"note", "_note", "commit", "append_or_refuse", "encode", "encode_unmasked"}
# These types reach a writer through a variable.
COMPUTED = {"journal.torn", "journal.damaged", TEST}


@cache
def source():
    return [node for path in (ROOT / "bastion").rglob("*.py") for node in ast.walk(ast.parse(path.read_text()))]


def is_text(node):
    return isinstance(node, ast.Constant) and isinstance(node.value, str)


def written_types():
    for call in source():
        # A writer also takes the event's context or fields, which tells it from `str.encode` and `call.note`.
        if isinstance(call, ast.Call) and any(not is_text(each) for each in (*call.args[1:], *call.keywords)):
            name = getattr(call.func, "attr", None) or getattr(call.func, "id", None)
            if name in WRITERS:
                yield from [argument.value for argument in call.args[:2] if is_text(argument)][:1]


def alert_codes():
    """A refusal's code is a member of `Code`, so a code that is written as a string is an alert's."""
    for node in source():
        if isinstance(node, ast.keyword) and node.arg == "code" and is_text(node.value):
            yield node.value.value
        elif isinstance(node, ast.Dict):
            pairs = zip(node.keys, node.values, strict=True)
            yield from (value.value for key, value in pairs if is_text(key) and key.value == "code" and is_text(value))


def test_the_types_are_those_that_are_written():
    assert {node.value for node in source() if is_text(node)} >= COMPUTED
    assert listed(section(PAGE, "Types"), "Type") == sorted({*written_types(), *COMPUTED})


def test_the_alerts_are_those_that_are_raised():
    assert listed(section(PAGE, "Alerts"), "Code") == sorted(set(alert_codes()))


def test_the_refusal_codes_are_those_of_the_contract():
    assert listed(section(PAGE, "Refusal codes"), "Codes") == sorted(Code)


def documented_keys():
    return {key for column in ("Keys", "Its own keys", "Further keys") for key in listed(prose(PAGE), column)}


def test_every_key_that_is_logged_unmasked_is_documented():
    assert event.SAFE - documented_keys() == set()


def test_every_documented_key_is_in_the_source():
    keywords = {node.arg for node in source() if isinstance(node, ast.keyword)}
    words = {node.value for node in source() if is_text(node)}
    assert documented_keys() - event.SAFE - keywords - words == set()
