"""The origin in a column's definition masks it, even if the lineage has missed it."""

import pytest

from protocols.contract import Action, Column, FieldMasks
from protocols.mysql.cells import ResultSetCodec
from protocols.sql.analysis import Analysis

FIELDS = FieldMasks((("customers.name", "name"), ("customers.profile.mother", "name"), ("*.table_name", "other")))


@pytest.mark.parametrize(
    ("sql", "masked"),
    [
        ("select id, name, name as note, note as name, profile from customers c", [False, True, True, False, True]),
        ("select name from (select 'x' name) customers", [False]),
        ("select table_name from information_schema.tables", [False]),
    ],
)
def test_the_server_s_word_masks_what_the_lineage_missed(shop, sql, masked):
    with shop.connect() as connection:
        connection._execute_command(3, f"{sql} limit 0")
        count = connection._read_packet().read_length_encoded_integer()
        definitions = [connection._read_packet().get_all_data() for _ in range(count)]
    mistaken = Analysis(Action((), sql), (Column(),) * count)
    columns = ResultSetCodec(definitions, mistaken, FIELDS, binary=False).columns
    assert [column.kinds for column in columns] == [{"name"} if each else set() for each in masked]
