"""For generated tables and rows: load, change one unmasked column and save either fails or changes only that."""

import datetime
import random

import pytest
from stdnum.br import cpf

from tests.write_back.support import ERRORS, as_parameter, rows_of, run

pytestmark = pytest.mark.slow

WORDS = ["plain", "**bold**", "ação", "5*", "a,b", "it's", '"so"', "\\n", "\n", "***", "null", "%"]


def a_cpf(draw):
    base = f"{draw.randrange(10**8, 10**9)}"
    return next(number for check in range(100) if cpf.is_valid(number := f"{base}{check:02}"))


def a_text(draw):
    personal = [cpf.format(a_cpf(draw)), f"{'x' * draw.randint(1, 12)}@example.com"]
    return " ".join(draw.choice(personal if draw.random() < 0.2 else WORDS) for _ in range(draw.randint(0, 4)))


def a_document(draw, depth=0):
    makers = {"about": a_text, "cpf": lambda draw: int(a_cpf(draw)), "hidden_key": a_text, "hidden_n": lambda _: 7}
    makers |= {"none": lambda _: None, "more": lambda draw: [a_document(draw, 1)] if not depth else 1}
    return {key: makers[key](draw) for key in draw.sample(sorted(makers), draw.randint(0, 3))}


TYPES = {
    "text": a_text,
    "date": lambda draw: datetime.date(1950, 1, 1) + datetime.timedelta(draw.randrange(20_000)),
    "bigint": lambda draw: int(a_cpf(draw)) if draw.random() < 0.5 else draw.randrange(1000),
    "decimal(8, 2)": lambda draw: draw.randrange(1000),
    "json": a_document,
}


def save(shop, connection, table, row, draw):
    names, values = list(row), [as_parameter(value) for value in row.values()]
    insert = f"into {table} ({', '.join(names)}) values ({', '.join(['%s'] * len(names))})"
    way = draw.choice(["update", "upsert", "put back"])
    if way == "update":
        run(
            connection,
            f"update {table} set {', '.join(f'{n} = %s' for n in names)} where id = %s",
            [*values, row["id"]],
        )
    elif way == "put back":
        run(connection, f"delete from {table} where id = %s", [row["id"]])
        run(connection, f"insert {insert}", values)
    elif shop.is_postgres:
        updates = ", ".join(f"{name} = excluded.{name}" for name in names)
        run(connection, f"insert {insert} on conflict (id) do update set {updates}", values)
    else:
        run(connection, f"replace {insert}", values)


@pytest.mark.parametrize("seed", range(1, 6))
def test_a_save_fails_or_changes_only_what_was_changed(shop, connect, target, user, seed):
    draw, direct, outcomes = random.Random(f"{seed} {target}"), shop.database.connect(), set()
    reader, writer = connect(target), connect(target, autocommit=False)
    for number in range(12):
        table = f"{user}_{number}"
        kinds = [draw.choice(sorted(TYPES)) for _ in range(draw.randint(1, 3))]
        columns = {f"{draw.choice(['hidden', 'open', 'cpf'])}_{number}_{n}": kind for n, kind in enumerate(kinds)}
        defined = ", ".join(f"{name} {kind}" for name, kind in columns.items())
        run(direct, f"create table {table} (id int primary key, city text, {defined})")
        for key in range(3):
            values = [as_parameter(TYPES[kind](draw)) if draw.random() < 0.8 else None for kind in kinds]
            run(direct, f"insert into {table} values ({key}, 'Recife'{', %s' * len(values)})", values)
        everything = f"select * from {table} order by id"
        for row in rows_of(reader, everything):
            expected = rows_of(direct, everything)
            try:
                save(shop, writer, table, row | {"city": "Olinda"}, draw)
                writer.commit()
                expected[row["id"]]["city"] = "Olinda"
                outcomes.add("saved")
            except ERRORS as error:
                assert "Write only what you changed" in str(error)
                writer.rollback()
                outcomes.add("refused")
            assert rows_of(direct, everything) == expected
    assert outcomes == {"saved", "refused"}
