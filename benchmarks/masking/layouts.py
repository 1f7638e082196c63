"""Labelled values in each layout, in three languages. The people are Faker's, and the writers mostly the real ones."""

import configparser
import csv
import io
import json
import random
import re
from collections import Counter
from collections.abc import Callable, Iterator
from xml.etree import ElementTree

import yaml
from faker import Faker

from bastion.masking import Masker

Record = dict[str, str]
REQUIRED = 95
_TABLES, _ROWS = 30, 8
# For a name, an address, a birth date, a diagnosis and a password, and then for what must stay readable.
_HEADINGS = {
    "en_US": (
        "name,full name,customer name,last name",
        "address,street address,home address",
        "birth date,date of birth,dob",
        "diagnosis,medical condition,allergies",
        "password,api key",
        "plan",
    ),
    "pt_BR": (
        "nome,nome completo,nome da mãe,nome do cliente",
        "endereço,logradouro,endereço de entrega",
        "data de nascimento,nascimento,dt nasc",
        "diagnóstico,doença,alergias",
        "senha,senha do banco",
        "plano",
    ),
    "es_ES": (
        "nombre,nombre completo,apellidos,nombre del paciente",
        "dirección,domicilio,calle",
        "fecha de nacimiento,fecha nac",
        "diagnóstico,enfermedad,medicación",
        "contraseña,clave de acceso",
        "plan",
    ),
}
_DISEASES = {
    "en_US": ("asthma", "Type 2 diabetes", "major depressive disorder", "HIV", "J45.9"),
    "pt_BR": ("asma", "Hipertensão arterial", "diabetes tipo 2", "câncer de mama", "F32.1"),
    "es_ES": ("asma", "Hipertensión", "diabetes tipo 2", "cáncer de pulmón", "E11"),
}
_CASINGS: tuple[Callable[[list[str]], str], ...] = (
    "_".join,
    "".join,
    lambda words: "_".join(words).upper(),
    lambda words: words[0] + "".join(map(str.capitalize, words[1:])),
    lambda words: "".join(map(str.capitalize, words)),
)


def _delimited(delimiter: str, quoting: int = csv.QUOTE_MINIMAL) -> Callable[[list[Record]], str]:
    def write(records: list[Record]) -> str:
        writer = csv.DictWriter(out := io.StringIO(), records[0], delimiter=delimiter, quoting=quoting)
        writer.writeheader()
        writer.writerows(records)
        return out.getvalue()

    return write


def _grid(left: str, between: str, right: str, rule: str = "", pad: str = "<") -> Callable[[list[Record]], str]:
    def write(records: list[Record]) -> str:
        rows = [list(records[0]), *(list(record.values()) for record in records)]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = [between.join(f"{cell:{pad}{width}}" for cell, width in zip(row, widths, strict=True)) for row in rows]
        lines = [left + line + right for line in lines]
        return "\n".join([lines[0], *[rule * len(lines[0])] * bool(rule), *lines[1:], ""])

    return write


def _expanded(head: str, line: str) -> Callable[[list[Record]], str]:
    def write(records: list[Record]) -> str:
        width = max(map(len, records[0]))
        return "".join(
            head.format(number) + "".join(line.format(key, value, width=width) for key, value in record.items())
            for number, record in enumerate(records, 1)
        )

    return write


def _ini(records: list[Record]) -> str:
    parser = configparser.RawConfigParser()
    parser.optionxform = str
    parser.read_dict({f"entry{number}": record for number, record in enumerate(records)})
    parser.write(out := io.StringIO())
    return out.getvalue()


def _xml(records: list[Record], *, attributes: bool) -> str:
    root = ElementTree.Element("rows")
    for record in records:
        row = ElementTree.SubElement(root, "row", record if attributes else {})
        for key, value in () if attributes else record.items():
            ElementTree.SubElement(row, key).text = value
    ElementTree.indent(root)
    return ElementTree.tostring(root, encoding="unicode")


def _quoted(value: str) -> str:
    return json.dumps(value, ensure_ascii=False)


def _insert(records: list[Record]) -> str:
    rows = (", ".join("'{}'".format(value.replace("'", "''")) for value in record.values()) for record in records)
    return f"INSERT INTO t ({', '.join(records[0])}) VALUES\n  (" + "),\n  (".join(rows) + ");\n"


def _copy(records: list[Record]) -> str:
    rows = "".join("\t".join(record.values()) + "\n" for record in records)
    return f"COPY public.t ({', '.join(records[0])}) FROM stdin;\n{rows}\\.\n"


def _logfmt(records: list[Record]) -> str:
    pairs = ((f"{key}={_quoted(value) if ' ' in value else value}" for key, value in each.items()) for each in records)
    return "".join(f"level=info {' '.join(line)}\n" for line in pairs)


LAYOUTS: dict[str, Callable[[list[Record]], str]] = {
    "CSV": _delimited(","),
    "CSV with semicolons, all quoted": _delimited(";", csv.QUOTE_ALL),
    "TSV": _delimited("\t"),
    "psql's table": _grid(" ", " | ", "", "-"),
    "mysql's table": _grid("| ", " | ", " |", "-"),
    "A table of box characters": _grid("│ ", " │ ", " │", "─"),
    "Aligned left by spaces": _grid("", "  ", ""),
    "Aligned right by spaces": _grid("", "  ", "", pad=">"),
    "psql's `\\x`": _expanded("-[ RECORD {} ]-----\n", "{0:<{width}} | {1}\n"),
    "mysql's `\\G`": _expanded("*********** {}. row ***********\n", "{0:>{width}}: {1}\n"),
    "JSON on one line": lambda records: json.dumps(records, ensure_ascii=False),
    "JSON, indented": lambda records: json.dumps(records, ensure_ascii=False, indent=2),
    "YAML": lambda records: yaml.safe_dump(records, allow_unicode=True, sort_keys=False),
    "TOML": lambda records: "".join(
        "[[entry]]\n" + "".join(f"{key} = {_quoted(value)}\n" for key, value in record.items()) for record in records
    ),
    "INI": _ini,
    "logfmt": _logfmt,
    "XML elements": lambda records: _xml(records, attributes=False),
    "XML attributes": lambda records: _xml(records, attributes=True),
    "INSERT": _insert,
    "COPY": _copy,
}


def tables(count: int, seed: int) -> Iterator[tuple[str, list[Record]]]:
    """Each with its locale. The columns are shuffled, and `id` and the last heading's stay readable."""
    dice = random.Random(seed)
    for locale, headings in _HEADINGS.items():
        fake = Faker(locale)
        fake.seed_instance(seed)
        for _ in range(count):
            casing, date = dice.choice(_CASINGS), dice.choice(("%Y-%m-%d", "%d/%m/%Y"))
            keys = [casing(dice.choice(each.split(",")).split()) for each in headings]
            order = dice.sample(range(len(keys)), len(keys))
            records = []
            for number in range(_ROWS):
                street, born = " ".join(fake.street_address().split()), fake.date_of_birth().strftime(date)
                values = (fake.name(), street, born, dice.choice(_DISEASES[locale]), fake.password(14), "zgold")
                records.append({"id": str(number), **{keys[at]: values[at] for at in order}})
            yield locale, records


def readable(masker: Masker, layout: str, records: list[Record]) -> tuple[list[str], int]:
    """The personal values of which a letter or digit is left, and how many of the others were masked."""
    text = LAYOUTS[layout](records)
    masked, left, position = masker.redact(text), [], 0
    for value in (value for record in records for key, value in record.items() if key != "id" and value != "zgold"):
        # A layout may escape the punctuation, and fold at a space.
        words = map(re.escape, re.findall(r"[^\W_]+", value))
        found = re.compile(r"(?:[\W_]|amp|quot)+?".join(words)).search(text, position)
        assert found, (value, text)
        position = found.end()
        left += [value] * any(map(str.isalnum, masked[found.start() : position]))
    return left, len(records) - masked.count("zgold")


def in_layouts(masker: Masker) -> Iterator[tuple[str, ...]]:
    made = list(tables(_TABLES, seed=3))
    for layout in LAYOUTS:
        missed: Counter[str] = Counter()
        spoilt = 0
        for locale, records in made:
            left, others = readable(masker, layout, records)
            missed[locale] += len(left)
            spoilt += others
        shares = [100 - 100 * missed[locale] / (_TABLES * _ROWS * 5) for locale in _HEADINGS]
        verdict = "met" if min(shares) >= REQUIRED else "MISSED"
        yield layout, *(f"{share:.1f}%" for share in shares), str(spoilt), f"{REQUIRED}%: {verdict}"
