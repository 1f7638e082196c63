"""What is inferred from two listings that have no ids."""

import json
import random

import pytest

from bastion.drift import fields, tables, wording
from bastion.drift.catalogue import Catalogue, decoded, encoded
from bastion.drift.fields import FieldMatcher
from protocols.contract import FieldMasks
from protocols.contract.tables import Listing, Table, TableColumn

MATCHER = FieldMatcher(FieldMasks((("customers.email", "email"),)))
COLUMNS = "id:int name email city born:date"
CUSTOMERS = f"customers {COLUMNS}"


def table(text):
    """`NAME[#ID] COLUMN[:TYPE]...`, in which `-` is a column that the login cannot see."""
    name, *columns = text.split()
    name, _, oid = name.partition("#")
    parts = [(number, *each.partition(":")[::2]) for number, each in enumerate(columns, 1) if each != "-"]
    own = tuple(TableColumn(number, column, kind or "varchar", kind == "json") for number, column, kind in parts)
    return Table(*(name if "." in name else f"shop.{name}").split("."), own, id=oid)


def after(*listings, matcher=MATCHER, catalogue=None, origin=""):
    catalogue = catalogue or Catalogue()
    for text in listings:
        listing = Listing(tuple(map(table, filter(None, text.split(";")))), origin=origin)
        catalogue = fields.forgetting(tables.updated(catalogue, [listing], matcher.is_listed), matcher)
        stored = decoded(json.loads(json.dumps(encoded(catalogue))))
        assert stored == catalogue
    return catalogue


def followed(catalogue, matcher=MATCHER):
    return {f"{each.name.table}.{each.name.column}" for each in wording.pending(catalogue, matcher)}


@pytest.mark.parametrize(
    ("columns", "masked"),
    [
        ("id:int name contact city born:date", "contact"),
        ("id:int name contact:text city born:date", "contact"),
        ("id:int name contact:bigint city born:date", "contact"),
        ("id:int holder contact town born:date", "contact"),
        ("id:int name contact city born:date notes", "contact"),
        ("n:int id:int name contact city born:date", "contact"),
        ("id:int contact city born:date", "contact"),
        ("id:int name contact extra city born:date", "contact extra"),
        ("contact id:int name city born:date", "contact"),
        ("id:int name city born:date contact", "contact"),
        ("id:int name city email born:date", "city"),
        ("id:int email city name born:date", "city"),
        ("id:int name born city email:date", "born"),
        ("id:int name legacy city born:date email", "legacy"),
        ("id:int name email_old email city born:date", "email_old"),
        ("id:int name city city_old born:date", "city city_old"),
        ("id:int name city town born:date", "city town"),
        ("id:int name city born:date", ""),
        ("id:int name city born:date visits:int", ""),
        ("id:int name nickname email city born:date", ""),
        ("id:int name email city born:date notes", ""),
        ("id:int name email town born:date", ""),
        ("email id:int name city born:date", ""),
    ],
)
def test_a_column_is_followed_by_its_place_and_type(columns, masked):
    assert followed(after(CUSTOMERS, f"customers {columns}")) == {f"customers.{name}" for name in masked.split()}


@pytest.mark.parametrize(
    ("steps", "masked"),
    [
        ([f"clients {COLUMNS}"], "clients.email"),
        ([f"archive.clients {COLUMNS}"], "clients.email"),
        (["clients id:int name contact city born:date more:int"], "clients.contact"),
        (["clientes cod:int nome correio cidade nasc:date"], "clientes.correio"),
        ([f"a {COLUMNS}", "a id:int name b city born:date", "c id:int name b city born:date"], "c.b"),
        ([f"clients {COLUMNS}", CUSTOMERS], ""),
        ([f"{CUSTOMERS}; archive {COLUMNS}"], "archive.email"),
        ([f"{CUSTOMERS}; _customers_gho id:int name contact city born:date"], "_customers_gho.contact"),
        ([f"customers id:int name contact city born:date; _x_del {COLUMNS}"], "customers.contact _x_del.email"),
        ([f"{CUSTOMERS}; suppliers id:int name email city rating:int"], ""),
        (["products id:int name price:decimal"], ""),
        (["", f"clients {COLUMNS}"], "clients.email"),
        (["", "clients id:int name email city joined:date"], ""),
        ([f"clients {COLUMNS}", "", f"clients {COLUMNS}"], "clients.email"),
        (["customers id:int name city born:date", "customers id:int name notes city born:date"], ""),
        (["customers id:int name - city born:date", "customers id:int name x city born:date"], "customers.x"),
    ],
)
def test_a_table_is_followed_by_its_columns(steps, masked):
    assert followed(after(CUSTOMERS, *steps)) == set(masked.split())


def test_tables_that_exchange_names_are_told_apart():
    other = "id:int total:decimal note"
    swapped = after(f"{CUSTOMERS}; orders {other}", f"orders {COLUMNS}; customers {other}")
    assert followed(swapped) == {"orders.email"}


def test_of_many_renamed_tables_each_continues_the_one_most_like_it():
    staff = "id:int name email city hired:date"
    assert followed(after(f"{CUSTOMERS}; staff {staff}", f"a {COLUMNS}; b {staff}")) == {"a.email"}


def test_ids_settle_it_but_not_those_of_another_server():
    before = after("customers#1 id:int email city; orders#2 id:int note total:int", origin="first")
    assert not followed(after("customers#1 id:int - city notes", catalogue=before, origin="first"))
    restored = after("customers#2 id:int mail city; orders#1 id:int note total:int", catalogue=before, origin="second")
    assert followed(restored) == {"customers.mail"}


def test_a_former_name_is_forgotten_when_the_policy_follows_or_drops_it():
    renamed = "customers id:int name contact city born:date"
    for masked in (["customers.contact"], ["customers.contact", "customers.email"], ["orders.note"]):
        matcher = FieldMatcher(FieldMasks(tuple((field, "email") for field in masked)))
        later = after(renamed, matcher=matcher, catalogue=after(CUSTOMERS, renamed))
        assert not later.tables[0].former
        # A node that still has the old policy goes on masking.
        assert followed(fields.restoring(later, after(CUSTOMERS, renamed), MATCHER)) == {"customers.contact"}


def test_a_field_that_is_written_after_a_swap_means_the_present_name():
    swapped, matcher = "customers id:int name city email born:date", FieldMatcher(FieldMasks((("*.city", "email"),)))
    assert not followed(after(swapped, matcher=matcher, catalogue=after(CUSTOMERS, swapped)), matcher)


def test_the_line_keeps_the_field_s_schema_and_keys_and_escapes_the_name():
    listed = FieldMasks((("shop.customers.email", "email"), ("customers.doc.ssn", "id")), subjects=("customers.id",))
    matcher = FieldMatcher(listed)
    found = after("customers id:int email doc:json", "customers no:int e.mail* data:json", matcher=matcher)
    assert list(map(wording.line_for, wording.pending(found, matcher))) == [
        '"customers.data.ssn" = "id"',
        '"shop.customers.e?mail[*]" = "email"',
        '"customers.no" in [subjects]',
    ]


@pytest.mark.parametrize("seed", range(4))
def test_no_migration_that_renames_the_column_uncovers_it(seed):
    """Between two listings the column gets a new name, beside other renames, adds and a drop."""
    rng = random.Random(seed)
    for _ in range(150):
        columns = [[f"c{n}", rng.choice(["varchar", "varchar", "int", "date"])] for n in range(rng.randint(6, 10))]
        columns.insert(rng.randrange(len(columns) + 1), listed := ["email", "varchar"])
        before = " ".join(map(":".join, columns))
        listed[0] = "contact"
        # Nothing tells the column from another new name that takes its very place, so no mix here leads to that.
        possible = rng.choice(
            [["rename", "append", "insert"], ["rename", "append", "drop"], ["append", "drop", "move"]]
        )
        steps = rng.sample(possible, rng.randint(0, 2))
        for number, step in enumerate(steps):
            other = rng.choice([each for each in columns if each is not listed])
            if step == "rename":
                other[0] = f"r{number}"
            elif step in ("append", "insert"):
                place = len(columns) if step == "append" else rng.randrange(len(columns))
                columns.insert(place, [f"n{number}", rng.choice(["varchar", "int"])])
            else:
                columns.remove(other if step == "drop" else listed)
                if step == "move":
                    columns.insert(rng.randrange(len(columns) + 1), listed)
        name, now = rng.choice(["customers", "clients"]), " ".join(map(":".join, columns))
        found = followed(after(f"customers {before}", f"{name} {now}"))
        assert f"{name}.contact" in found, (before, now, steps)
