"""A dump through the bastion loads with its constraints, keeps its joins, and has no real value."""

import json
import re
import subprocess

import pytest
from stdnum.br import cpf

from tests.harness.postgres import binary
from tests.staging.support import COUNT, CPFS, dump, restored

FORMATS = {"plain": ([], []), "custom": (["-Fc"], ["--hex-blob"]), "inserts": (["--inserts"], ["--skip-opt"])}


@pytest.mark.sample(6)
@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize("target", ["listed", "detected"])
def test_a_dump_gives_a_staging_copy(shop, bastion, client, target, form):
    script = dump(shop.database, shop.way(bastion, client, target), *FORMATS[form][not shop.is_postgres])
    copy = restored(shop.server, script)
    joined = "select c.id, o.id from customers c join orders o on o.email = c.email order by 1"
    assert copy.run(joined) == shop.database.run(joined) and len(copy.run(joined)) == COUNT
    both = "select c.*, o.payer_cpf from customers c join orders o on o.id = c.id order by c.id"
    for fake, real in zip(copy.run(both), shop.database.run(both), strict=True):
        _, _, email, number, _, _, note, profile, _, payer = fake
        hidden = (1, 2, 3, 4, 5, 6) if target == "listed" else (1, 2, 3, 4, 6)
        assert [place for place in hidden if fake[place] == real[place]] == []
        assert cpf.is_valid(payer) and int(cpf.compact(payer)) == number and note == f"CPF {payer} was checked"
        profile = json.loads(profile) if isinstance(profile, str) else profile
        assert (profile["plan"], profile["contact"], type(profile["income"])) == ("gold", f"ask for {email}", int)
    everything = str([copy.run(f"select * from {table}") for table in ("customers", "orders")])
    assert not re.search("|".join([r"\*|zuleica|quaresma|odete", *CPFS, *map(cpf.format, CPFS)]), everything, re.I)
    [fake], [real] = (each.run("select * from samples") for each in (copy, shop.database))
    assert list(map(type, fake)) == list(map(type, real))
    assert target != "listed" or [each for each, other in zip(fake, real, strict=True) if each == other] == []


@pytest.mark.sample(4)
@pytest.mark.parametrize("target", ["listed", "detected"])
def test_a_dump_is_not_restored_over_what_it_hid(shop, bastion, client, target):
    everything = "select * from customers c join orders o on o.id = c.id order by c.id"
    before, way = shop.database.run(everything), shop.way(bastion, client, target, "app")
    script = dump(shop.database, shop.way(bastion, client, target), *["--clean"] * shop.is_postgres)
    if shop.is_postgres:
        script = b"begin;\n" + script + b"commit;\n"
    command = (
        [binary("psql"), "-X", way] if shop.is_postgres else [*way.command(shop.server.vendor), shop.database.name]
    )
    done = subprocess.run(command, input=script, capture_output=True)
    assert b"Write only what you changed" in done.stderr and shop.database.run(everything) == before
