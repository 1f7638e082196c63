"""Edits in place of a JSON document that has masked keys."""

import pytest

from tests.harness.waiting import until
from tests.write_back.support import ERRORS, PROFILE, masked_cells, only, rows_of, run

EDITS = (
    {
        """jsonb_set(profile, '{plan}', '"x"')""": {"plan": "x"},
        """jsonb_set(jsonb_set(coalesce(profile, '{}'), '{a}', '1'), array['b'], profile -> 'plan')""": {
            "a": 1,
            "b": "gold",
        },
        """profile || '{"plan": "x"}'""": {"plan": "x"},
        """profile || jsonb_build_object('plan', 'x') - 'absent'""": {"plan": "x"},
        """jsonb_insert(profile #- '{plan}', '{plan}', '"x"')""": {"plan": "x"},
        """jsonb_set(profile, '{mother}', '"Ana"')""": {"mother": "Ana"},
    },
    {
        "json_set(profile, '$.plan', 'x')": {"plan": "x"},
        "json_set(ifnull(profile, '{}'), '$.a', 1, '$.b', json_value(profile, '$.plan'))": {"a": 1, "b": "gold"},
        """json_merge_patch(profile, '{"plan": "x"}')""": {"plan": "x"},
        "json_insert(json_remove(profile, '$.plan'), '$.plan', 'x')": {"plan": "x"},
        "json_replace(profile, '$.mother', 'Ana')": {"mother": "Ana"},
    },
)


def test_json_is_changed_in_place(shop, connect, refused):
    connection = connect("redact")
    masked_cells(shop, connection)
    for edit, changed in only(shop, EDITS).items():
        shop.reset()
        run(connection, f"update customers set profile = {edit}")
        assert shop.row()["profile"] == PROFILE | changed
    masks = (
        [
            """jsonb_set(profile, '{mother}', '"***"')""",
            """profile || '{"income": null}'""",
            "jsonb_set(profile, '{income}', 'null')",
        ],
        [
            "json_set(profile, '$.mother', '***')",
            """json_merge_patch(profile, '{"income": null}')""",
            "json_set(profile, '$.income', null)",
        ],
    )
    for edit in only(shop, masks):
        with refused("holds a mask|remove that key in place"):
            run(connection, f"update customers set profile = {edit}")
    removal = only(shop, ("profile - 'income'", "json_remove(profile, '$.income')"))
    run(connection, f"update customers set profile = {removal}")
    assert shop.row()["profile"].keys() == PROFILE.keys() - {"income"}


def test_an_edit_in_place_moves_no_masked_value(shop, connect):
    edits = (
        [
            "jsonb_set(profile, '{plan}', profile -> 'mother')",
            "jsonb_set(profile, '{plan}', profile)",
            "jsonb_set(profile, array[name], '1')",
            "jsonb_set('{}', '{plan}', profile)",
            "coalesce(null, to_jsonb(name), profile)",
            "profile - name",
        ],
        [
            "json_set(profile, '$.plan', json_extract(profile, '$.mother'))",
            "json_set(profile, '$.plan', profile)",
            "json_set(profile, concat('$.', name), 1)",
            "json_set('{}', '$.plan', profile)",
            "json_merge_patch(profile, json_object('plan', name))",
        ],
    )
    connection = connect("redact")
    for edit in only(shop, edits):
        with pytest.raises(ERRORS, match=r"masked as|plain keys"):
            run(connection, f"update customers set profile = {edit}")
    with pytest.raises(ERRORS, match="masked as"):
        run(connection, "update customers set city = coalesce(name, city)")
    assert shop.row()["profile"] == PROFILE


def test_an_edit_in_place_does_not_reach_inside_a_masked_value(shop, connect, way_of):
    """Whether a guess at a key changed the document, or made the edit fail, would tell what is there."""
    inside = (
        [
            ("profile #- '{mother,joana}'", None),
            ("jsonb_set(profile || '[[1]]', '{0,mother,joana}', 'true')", None),
            ("jsonb_insert(profile, array['mother', 'joana'], '1')", None),
            ("profile #- %s::text[]", ["{mother,joana}"]),
            ("profile #- %s::text[]", [r"{m\other,joana}"]),
            ("profile #- array[%s, %s]", ["mother", "joana"]),
            ("profile #- '{motherX,joana}'::varchar(6)[]", None),
            ("profile #- string_to_array('mother joana', ' ')", None),
        ],
        [
            ("json_remove(profile, '$.mother.joana')", None),
            ("json_replace(profile, '$.plan', 1, '$.\"mother\".joana', 1)", None),
            ("json_remove(profile, concat('$.mother', '.joana'))", None),
            ("""json_merge_patch(profile, '{"mother": {"joana": null}, "mother": 1}')""", None),
            ("json_merge_patch(profile, json_object('mother', json_object('joana', null)))", None),
        ],
    )
    connection = connect("redact")
    for edit, parameters in only(shop, inside):
        with pytest.raises(ERRORS, match="not reach inside one"):
            run(connection, f"update customers set profile = {edit}", parameters)
    shop.database.run(f"create table if not exists sealed (hidden_list {'jsonb' if shop.is_postgres else 'json'})")
    with pytest.raises(ERRORS, match="masked as"):
        edit = only(shop, ("hidden_list - 'guess'", "json_remove(hidden_list, '$[0]')"))
        run(connection, f"update sealed set hidden_list = {edit}")
    if shop.is_postgres:
        for script in (
            ["update customers set profile['mother']['joana'] = '1'"],
            ["prepare p as update customers set profile = profile #- $1", "execute p('{mother,joana}')"],
        ):
            with pytest.raises(ERRORS, match="not reach inside one"):
                for sql in script:
                    run(connection, sql)
        run(connection, "update customers set profile = jsonb_set(profile, %s, '1')", [["plan"]])
    else:
        with way_of("redact").connector() as prepared:
            edit = "update customers set profile = json_set(profile, ?, 1)"
            with pytest.raises(Exception, match="not reach inside one"):
                prepared.cursor(prepared=True).execute(edit, ["$.mother.joana"])
            prepared.cursor(prepared=True).execute(edit, ["$.plan"])
    assert shop.row()["profile"] == PROFILE | {"plan": 1}


def test_a_document_with_masked_keys_is_not_wiped_whole(shop, bastion, connect, user, refused):
    connection = connect("redact")
    [shown] = rows_of(connection, "select coalesce(profile, '{}') as p from customers")
    assert shown["p"] == only(shop, ("***", '"***"'))
    with refused("customers.profile"):
        run(connection, "update customers set profile = %s", ['"***"'])
    with refused("mother in"):
        run(connection, """update customers set profile = '{"mother": {"Joana Prado": "***"}}'""")
    until(lambda: len(bastion.events(user=user, decision="deny")) == 2)
    assert "joana" not in str(bastion.events(user=user)).lower()
    for edit in only(shop, (["jsonb_set(profile, '{plan}', to_jsonb(%s::text))", "profile || %s::jsonb"], [])):
        with pytest.raises(ERRORS, match="would erase all of"):
            run(connection, f"update customers set profile = {edit}", [None])
    build = only(shop, ("profile || jsonb_build_object('plan', %s::text)", "json_set(profile, '$.plan', %s)"))
    run(connection, f"update customers set profile = {build}", [None])
    assert shop.row()["profile"] == PROFILE | {"plan": None}


def test_touches_holds_for_a_write(shop, connect):
    connection = connect("redact", "clerk")
    mother, plan = (next(e for e, changed in only(shop, EDITS).items() if key in changed) for key in ("mother", "plan"))
    for sql in (
        "update customers set name = 'x'",
        "update customers set name = nullif(name, name)",
        "update customers set profile = '{}'",
        f"update customers set profile = {mother}",
        "insert into customers (id, name) values (2, 'x')",
    ):
        with pytest.raises(ERRORS, match="refused by rule no-names"):
            run(connection, sql)
    run(connection, f"update customers set city = 'Olinda', birth = '2001-02-03', profile = {plan}")
    assert shop.row()["city"] == "Olinda"
