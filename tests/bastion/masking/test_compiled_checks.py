"""The compiled loops do what their plain source does, and each quick way gives what its whole rule does."""

import random
import re
from dataclasses import replace

import pytest

from bastion.masking.detectors import BUILT_IN, email, phone
from bastion.masking.detectors.checks import is_card, is_cnpj, is_cpf
from bastion.masking.layouts.delimited import DelimitedRows
from bastion.masking.layouts.rows import NO_ROW
from bastion.masking.layouts.shapes import SHAPES, Evidence
from bastion.masking.scanner import Scanner
from tests.bastion.masking.samples import CASES, plain
from tests.harness.compiled import both_forms, outcome

VALUES = {
    "cpf": [b"529.982.247-25", b"52998224725", b"529 982 247 25", b"529.982.247.25", b"5299822472.5"],
    "cnpj": [b"11.222.333/0001-81", b"11222333000181", b"12.ABC.345/01DE-35", b"12.abc.345/01de-35"],
    "card": [b"4111111111111111", b"4111 1111 1111 1111", b"3782-822463-10005", b"4222222222222"],
    "phone": [b"+5511961234499", b"+44 20 7946 0958", b"(11) 96123 - 4499", b"020 7946 0958", b"+2020-01-02 12"],
    "email": [
        b"ana@example.com",
        "joão.l@café.org".encode(),
        b"git@github.com",
        b"a@tty1.service",
        b"a@v1.2.io",
        b"a@db.lan",
    ],
    "name": [b"Ana Lima", b"Not Set", b"Text With", "João da Silva".encode(), b"web-1", b"name"],
    "id": [b"1", b"22", b"id", b"123-45-6789", b"12.345.678-9", b"01310-100", b"(201)5550667", b"01 234 56 78"],
}
LOGINS = [b"", b"", b"ssh ", b"sftp ", b"mosh ", b"ProxyJump ", b"http://a:", b"x:\\/\\/a:", b"sqlplus a/", b"expdp a/"]
SIGNS = [bytes([byte]) for byte in b" ,;|\t\n\r\"'-./_+01x=:\\%()@*\0\xff"] + ["ã".encode(), "│".encode(), b".0"]


def changed(dice, value):
    while dice.random() < 0.3:
        at = dice.randint(0, len(value))
        value = value[:at] + dice.choice(SIGNS) + value[at + dice.randint(0, 1) :]
    return value


def text_of(dice, count=8):
    values = (changed(dice, dice.choice(dice.choice(list(VALUES.values())))) for _ in range(count))
    return b"\n%b\n" % b"".join(dice.choice(SIGNS[: dice.choice((6, 99))]) + value for value in values)


def table_of(dice):
    columns, delimiter = dice.sample(list(VALUES), dice.randint(2, 5)), dice.choice((b",", b";", b"\t", b" | "))
    lines = [delimiter.join(map(str.encode, columns))]
    for _ in range(12):
        cells = (dice.choice((b"%b", b"%b", b'"%b"', b" %b")) % dice.choice(VALUES[name]) for name in columns)
        line = changed(dice, delimiter.join(cells))
        lines.append(dice.choice([line] * 20 + [b"", lines[0], b"$ " + line, line + b"+", line + b"x" * 1100]))
    return dice.choice((b"\n", b"\r\n")).join(lines)


def spans_in(dice, text):
    """Some are outside the text, or back to front."""
    starts = sorted(dice.randint(-2, len(text) + 2) for _ in range(dice.randint(0, 4)))
    return [(start, start + dice.randint(-1, 22)) for start in starts]


def hits_of(pattern, text):
    return [found.span() for found in re.finditer(pattern, text)]


def agree(module, name, *arguments):
    compiled, source = (outcome(getattr(form, name), *arguments) for form in both_forms(module))
    # Cython words its errors in its own way.
    if isinstance(source, tuple) and isinstance(source[0], str):
        compiled, source = compiled[0], source[0]
    assert compiled == source, (name, arguments)


def test_both_forms_of_the_checks_agree():
    dice, module = random.Random(1), "bastion.masking.detectors.checks"
    for _ in range(400):
        text = text_of(dice, 4)
        value = dice.choice([changed(dice, dice.choice(dice.choice(list(VALUES.values())))), dice.randbytes(3), b""])
        for name in ("cpf", "cnpj", "card", "plain_cpf", "plain_card", "plain_phone", "plain_name"):
            agree(module, f"is_{name}", value)
        wild = spans_in(dice, text)
        for hits in (wild, hits_of(rb"\D\d[\d ./-]{9,17}\d\D", text)):
            agree(module, "checked", dice.choice(("cpf", "cnpj", "card")), lambda _, start, end: start % 2, text, hits)
            agree(module, "printed_phones", *phone._confirm_printed.args, text, hits)
            agree(module, "possible_keys", text, hits)
            for start, end in hits:
                agree(module, "is_found_alone", dice.choice(("cpf", "card")), text, start + 1, end - 1)
        for hits in (wild, hits_of(rb"@|\+.{7}", text)):
            agree(module, "international_phones", *phone._confirm_international.args, text, hits)
            agree(module, "addresses", *email.confirm.args, text, hits)


def test_both_forms_of_the_loops_over_spans_agree():
    dice, module = random.Random(2), "bastion.masking.spans"
    for _ in range(400):
        text, offset = text_of(dice, 4), dice.choice((0, 3, -3, 1 << 40))
        spans, others = spans_in(dice, text), spans_in(dice, text)
        found = [(start, end, dice.choice("ab")) for start, end in spans]
        agree(module, "shifted", spans, offset)
        agree(module, "between", spans, 5, offset)
        agree(module, "ending_after", spans, offset)
        agree(module, "starts_from", {start for start, _ in spans}, offset)
        agree(module, "with_new_ends", spans, others)
        agree(module, "distinct", {"a": spans, "b": others}, offset)
        agree(module, "paint", text, offset, spans)
        agree(module, "runs_of_stars", text.replace(b"1", b"*"), dice.choice((1, 160)))
        styled = frozenset(dice.sample("ab", dice.randint(0, 2)))
        agree(module, "masked", text, found, dice.choice(((), {"a"})), styled, lambda kinds, value: min(kinds) + value)


def test_both_forms_map_chosen_lines_back_to_their_text():
    dice = random.Random(5)
    for _ in range(100):
        text = b"\n%b\n" % b"\n".join(text_of(dice, 1) for _ in range(5))
        chosen = [found.span() for found in re.finditer(rb"[^\n]+\n", text) if dice.random() < 0.6]
        numbers = [span for span in hits_of(rb"\d+", text) if any(start <= span[0] < end for start, end in chosen)]
        for form in both_forms("bastion.masking.spans"):
            lines, index = form.Lines(text, chosen), dice.randrange(len(text))
            found = hits_of(rb"\d+", lines.joined())
            assert lines.in_text(found) == numbers
            assert [end > lines.index_of(index) for _, end in found] == [end > index for _, end in numbers]
            with pytest.raises(IndexError):
                lines.in_text([(0, len(text) + 1)])


def test_both_forms_of_the_reader_of_rows_agree():
    dice = random.Random(3)

    def read(form, text, dialect, count, start, before):
        passed, judged = [], []
        columns = [None, *[(b"name", bytes.isascii, passed, lambda _, start, end: end % 5 == 0)] * (count - 1)]
        reader = form.RegularRows(*dialect, 1024, columns, NO_ROW.match)
        return reader.read(text, start, before, lambda *cell: judged.append(cell)), passed, judged

    rows = 0
    for _ in range(300):
        text = table_of(dice)
        delimiter = max(b",;\t|", key=text.count)
        dialect, count = (delimiter, delimiter != 124, delimiter == 124), text.splitlines()[0].count(delimiter) + 1
        arguments = text, dialect, count, dice.choice((text.find(b"\n") + 1, 5)), dice.randint(0, len(text))
        compiled, source = (read(form, *arguments) for form in both_forms("bastion.masking.layouts.regular_rows"))
        assert compiled == source, arguments
        rows += compiled[0][0]
    assert rows > 100


@pytest.mark.parametrize(
    ("check", "number"),
    [(is_cpf, b"529.982.247-25"), (is_cnpj, b"12.abc.345/01de-35"), (is_card, b"3782 822463 10005")],
)
def test_a_check_refuses_any_other_last_digit_or_length(check, number):
    assert [digit for digit in range(10) if check(b"%b%d" % (number[:-1], digit))] == [5]
    assert not any(map(check, (number[:-1], number + b"0", b"", re.sub(rb"\w", b"0", number))))


def test_plain_addresses_and_phones_are_read_as_any_other_is():
    dice = random.Random(4)
    for _ in range(3000):
        text = text_of(dice, 3).replace(b"\n", b"\n" + dice.choice(LOGINS)) + b"\n"
        signs = hits_of(rb"@(?=[\w\xc3-\xf0])", text)
        assert email.confirm(text, signs) == list(filter(None, (email._address(text, at) for at, _ in signs)))
        pluses = [start for start, _ in hits_of(rb"(?<!\d)\+(?=[1-9][\d ()./-]{6})", text)]
        expected = [(plus, end) for plus in pluses if (end := phone._international(text, plus))]
        assert phone._confirm_international(text, [(0, plus + 8) for plus in pluses]) == expected


@pytest.mark.parametrize("name", ["cpf", "card", "phone", "name"])
def test_a_plain_value_has_its_shape(name):
    dice, shape = random.Random(5), SHAPES[name]
    passed = list(filter(shape.plain, (changed(dice, dice.choice(VALUES[name])) for _ in range(2000))))
    assert len(passed) > 100
    assert all(map(shape.tests[Evidence.POSSIBLE], passed))


def test_regular_rows_are_read_as_any_other_is(masker, monkeypatch):
    dice = random.Random(6)
    tables = [table_of(dice) for _ in range(150)]
    in_bulk = list(map(masker.find, tables))
    monkeypatch.setattr(DelimitedRows, "_regular_rows", lambda self, text, position, *_: (0, position))
    assert in_bulk == list(map(masker.find, tables))


def test_signs_and_spelt_out_triggers_hit_where_the_triggers_do():
    sources = [source for each in BUILT_IN.values() for source in each if source.sign or source.spelt_out]
    quick, literal = Scanner(sources), Scanner(replace(source, sign=b"", spelt_out=()) for source in sources)
    dice = random.Random(7)
    lines = [text_of(dice, 1) for _ in range(6000)] + [plain(case) for case in CASES]
    lines += [b"Hola Ana, IBANDE89370400440532013000 Sra. Lima, Profesora Ana", b"x.123.456.789.09", b"1.2.3"]
    # Among lines that have no number, only those with the sign are scanned.
    text = b"\n" * 4000 + b"\n".join(lines) + b"\n"

    def hits(scanner):
        found = scanner.find(text)
        return [
            sorted({hit if each.needs_starts else hit[1] for hit in found.get(each.scan_key, ())}) for each in sources
        ]

    assert hits(quick) == hits(literal)
    assert all(hits(literal))
