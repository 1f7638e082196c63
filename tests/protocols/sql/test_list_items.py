import random

from tests.harness.compiled import both_forms, outcome

PIECES = [
    *"()[],.'\"`\\?$-*/ \n\0é\udc80",
    "1",
    "$1",
    "0x",
    "e",
    "x'",
    "'a'",
    " or ",
    " when ",
    "null",
    "9" * 19,
    "\U0001f600",
]


def read(module, text, at, kind, flags):
    reader = module.ItemReader(text, at, kind, **flags)
    while reader.read(5):
        pass
    gaps, repeats = reader.found()
    return reader.at, reader.tokens, reader.parameters, gaps, [vars(each) for each in repeats]


def test_the_compiled_reader_agrees_with_the_plain_one():
    chance, collapsed = random.Random(18), 0
    compiled, plain = both_forms("protocols.sql.list_items")
    for _ in range(4000):
        kind = chance.randrange(4)
        item = ["({},{}),", "{}{},", " {} then {} when", " {}={} or"][kind]
        values = [chance.choice(["1", "'b'", "".join(chance.choices(PIECES, k=2))]) for _ in range(2)]
        text = item.format(*values) * 5 + "".join(chance.choices(PIECES, k=chance.randrange(6)))
        text = text[: chance.choice([len(text), chance.randrange(len(text))])]
        flags = {name: chance.random() < 0.5 for name in ("mysql", "backslashes", "ansi")}
        arguments = "(" + text, chance.choice([1, 1, 1, len(text) + 1]), kind, flags
        found = read(plain, *arguments)
        assert outcome(read, compiled, *arguments) == found, arguments
        collapsed += bool(found[3])
    assert collapsed > 300
