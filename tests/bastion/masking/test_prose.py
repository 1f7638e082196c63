"""Names, addresses, birth dates and health data in text that has no labels."""

import json
import random
import re

import pytest

from bastion.masking import MaskPlan
from bastion.masking.detectors.name import is_full_name, is_given_name
from benchmarks.masking import prose

# Each value that must be masked is between « and ».
CASES = {
    "name": [
        "Ticket from «Maria Silva» about «John Smith», and «Juan Pérez García».",
        "«João da Silva», «Joao dos Santos Filho» e «JOSÉ CARLOS DE OLIVEIRA»",
        "«Maria do Socorro Costa e Silva» e «Rui Barbosa» y «María del Carmen de la Fuente»",
        "«Guido van Rossum», «Mary O'Brien», «Anne-Marie Smith-Jones», «Joana d'Ávila», «Sean McDonald»'s",
        "«John F. Kennedy», «J. R. Smith», «Ana P». and «Łukasz Kowalski»",
        "Call «Mark Brown» or «Priya Raghunathan» or «Bojka Dvořáčková» Monday",
        "Sr. «Oliveira», Dra. «Xandoca», Mr «Brown», a paciente «Maria», Dear «Peter»,",
        "«Silva, Ana»; «SMITH, JOHN»; «García Márquez, Gabriel»; «Johnson, R».",
        "my name is «john smith» and me chamo «Xandoca», meu nome é «ana da silva».",
        r'{"note": "ok\n«Jo\u00e3o Concei\u00e7\u00e3o» e «\u00c9rica Lima»", "v": "\u003c«Ana Lima»\u003e"}',
        "7,«Ana Lima»,Recife\n8,«Pedro»,«Almeida»,Natal\n9\t«Rui Costa»\t3",
        "VALUES (1, '«Mary O''Brien»', N'«Ana Lima»'), (2, '«Linda»', '«Johnson»')",
        "“«Ana Lima»” │«Jose\u0301 Lima»│ «Ana\u00a0Lima» - «Jo\udce3o Ara\udcfajo»",
        "São Paulo, Santa Catarina, San Francisco, Rio de Janeiro, Porto Alegre, Costa Rica, São José dos Campos",
        "Mark Down, Will Be, Grant Access, Max Connections, Red Hat Enterprise Linux, Cache Miss Rate, MS Windows",
        "Campo Grande, João Pessoa; Brown Sugar, Olive Oil; IMPOSTO PREDIAL E TERRITORIAL URBANO",
        "«Jean DUPONT» - «SILVA Ana» - «JOÃO ALMEIDA» Acompanho - «Ana Lima» Relatora",
        "Austin, Texas; Virginia Beach; Rua Carlos Gomes; George Washington University; Dear Customer; 5 ms. Done",
        "Maria\nSilva; fooMaria Silva. Maria Silva_2 Mon Jan 15",
    ],
    "address": [
        "Mora na «Rua das Flores, 123, apto 4», em Recife, ou na «Av. Paulista 1000».",
        "«R. Dr. Carlos Gomes, nº 1.250 - bloco B»; «AVENIDA BRASIL, 500»; «Rua 25 de Março, 12»; «Praça da Sé, s/n»",
        "«rua das flores, 123» e «Travessa São João 7, 2º andar»",
        "«Calle Mayor 5, 2º B», «C/ Alcalá, 20», «Paseo de la Castellana 100, piso 3»",
        "«Carrera 7 # 12-34», «Gran Vía 28»",
        "At «221B Baker Street», «350 5th Ave, Suite 300» or «12 N. Main St., Apt 4B, Springfield, IL 62704».",
        "«1600 PENNSYLVANIA AVENUE NW» and «10 Downing Street, London SW1A 2AA» and «1 Broadway»",
        "«17066 Heather Shoals Apt. 915», «9 Elm Park Road», 2019 Office Suite, «Vila Madalena, 40»",
        "«12 Baker Street» Suite",
        r'"«Pra\u00e7a Jo\u00e3o Mendes, 42»"',
        "A rua estava vazia às 10. Rua das Flores, Baker Street, 500 GB Hard Drive, 10:30 Connection Close, load av 5",
    ],
    "birthdate": [
        "born on «March 3, 1985», born «1985-03-03», date of birth is «03/04/85», DOB «3 Mar 1985».",
        "nascida em «12/03/1985», nasceu no dia «1º de março de 1985», nacido el «3 de mayo de 1990».",
        "She was born in Porto Alegre on the «3rd of May, 1990», he was born in «1988».",
        "stubborn 2020-01-01, born to run 2020-01-01, created on 2020-01-01, Birth: 2024-01-01",
    ],
    "health": [
        "He was diagnosed with «type 2 diabetes» in 2019, and is allergic to «penicillin and nuts».",
        "Foi diagnosticada com «câncer de mama», diagnosticado con «Alzheimer» hace un año.",
        "CID «F32.1», CID-10: «J45», ICD-10 code «E11.9, I10», CIE 10 «C50»",
        "cid 42, CID 12345, acid A10, the disk was diagnosed as full",
    ],
}
EVERY_CASE = [(kind, case) for kind, cases in CASES.items() for case in cases]


def plain(case):
    return re.sub("[«»]", "", case).encode(errors="surrogateescape")


@pytest.fixture(scope="module")
def prose_masker(engine):
    return engine.masker(MaskPlan(frozenset(CASES)))


@pytest.mark.parametrize(("kind", "case"), EVERY_CASE, ids=range(len(EVERY_CASE)))
def test_cases(engine, run, kind, case):
    masker, data = engine.masker(MaskPlan(frozenset({kind}))), plain(case)
    found = [data[start:end] for start, end, _ in masker.find(data)]
    assert list(dict.fromkeys(found)) == list(dict.fromkeys(map(plain, re.findall("«.*?»", case))))
    whole = run([data], masker=masker)
    assert whole == run([bytes([byte]) for byte in data], masker=masker)
    assert whole[2].get(kind, 0) == case.count("«")


def mixed(dice):
    """Pieces of the cases in a new order, so that values touch and break off."""
    pieces = []
    for _ in range(dice.randrange(2, 30)):
        data = plain(dice.choice(EVERY_CASE)[1])
        start = dice.randrange(len(data))
        pieces += [data[start : start + dice.randrange(50)], dice.choice([b"", b" ", b", ", b" Ana ", b" de "])]
        pieces.append(dice.choice([b"Maria Silva ", b"Lima, ", b"A. "]) * dice.choice([0] * 20 + [1, 11, 60]))
    return b"".join(pieces)


@pytest.mark.parametrize("kind", CASES)
def test_cuts_change_nothing(engine, run, kind):
    masker, dice = engine.masker(MaskPlan(frozenset({kind}))), random.Random(1)
    for _ in range(25):
        data = mixed(dice)
        cuts = sorted(dice.choices(range(len(data) + 1), k=len(data) // 4))
        chunks = [data[start:end] for start, end in zip([0, *cuts], [*cuts, len(data)], strict=True)]
        assert run(chunks, masker=masker) == run([data], masker=masker), data


@pytest.mark.parametrize(
    "prompt",
    ["Password: ", "ana@web:~$ ", "Continue? [Y/n] ", "shop=> ", "Date of birth: ", "Press Enter ", "Ana Lima\n"],
)
def test_prompts_and_finished_lines_are_not_held(prose_masker, prompt):
    stream = prose_masker.stream(terminal=True)
    stream.feed(prompt.encode())
    assert not stream.is_buffering


@pytest.mark.parametrize("unit", [b"Maria ", b"A", b"Silva, ", b"Rua A ", b"1 A ", b"born ", b"allergic to "])
def test_an_endless_line_is_not_held(prose_masker, unit):
    stream = prose_masker.stream(terminal=True)
    stored = sum(len(stream.feed(unit * 200)[1]) for _ in range(5))
    assert len(unit) * 1000 - stored < 512


def test_a_long_list_of_names_is_masked(prose_masker):
    assert set(prose_masker.redact("Ana Lima Pedro Almeida " * 50)) == {"*", " "}


def test_masked_json_is_still_json(prose_masker):
    document = json.dumps(["Érica Conceição\nJoão Araújo", json.dumps("Ângela Simões")])
    first, second = json.loads(prose_masker.redact(document))
    assert set(first) == {"*", "\n"}
    assert set(json.loads(second)) == {"*"}


@pytest.mark.parametrize("language", prose.LANGUAGES)
def test_most_generated_names_are_masked(prose_masker, language):
    score = prose.score(prose_masker, language, 200)
    assert score.names_masked / score.names > 0.85
    assert score.words_masked / score.words < 0.003


def test_whole_values():
    assert all(is_full_name(each.encode()) for each in ("ana lima", "JOÃO DA SILVA", "Smith, John", "Mary J. O'Brien"))
    others = ("Ana", "", "São Paulo", "max connections", "Ana Lima 2", "Costa Rica", "ana,", "Ana Lima " * 99)
    assert not any(is_full_name(each.encode()) for each in others)
    assert [is_given_name(each) for each in (b"MARIA", b"pedro", b"table", b"\xff", b"")] == [
        True,
        True,
        False,
        False,
        False,
    ]
