import random

import pytest

from bastion.masking import KINDS, MaskPlan
from bastion.masking.columns import TableColumn, judge


def kinds(table, *columns, masker=None):
    listed = [TableColumn(each) if isinstance(each, str) else each for each in columns]
    return {name: verdict.kind for name, verdict in judge(table, listed, masker).items()}


def test_a_bare_name_is_personal_only_among_people():
    assert kinds("customers", "id", "name") == {"name": "name"}
    assert kinds("t1", "name", "birth_date") == {"name": "name", "birth_date": "birthdate"}
    assert kinds("products", "name", "price") == {}


def test_a_flag_a_foreign_key_and_a_time_of_change_are_not_personal():
    columns = TableColumn("email", "boolean"), TableColumn("address", refers=True), TableColumn("password", "time")
    assert kinds("customers", *columns) == {}


def test_a_table_s_name_completes_its_columns():
    assert kinds("phones", "number", "type") == {"number": "phone"}
    assert kinds("pacientes", "pac_codigo", "pac_nombre") == {"pac_nombre": "name"}
    assert kinds("invoices", "number") == {}


def test_an_address_is_personal_with_its_parts_unless_it_is_a_business_s_or_a_machine_s():
    columns = "logradouro", "numero", "bairro", "cidade", "uf"
    assert kinds("enderecos", *columns) == dict.fromkeys(columns[:3], "address") | {"cidade": "city"}
    assert kinds("lojas", *columns, "telefone") == kinds("servers", "name", "address") == {}
    assert kinds("stores", "phone", "manager_phone") == {"manager_phone": "phone"}
    assert kinds("customers", "city") == {}


def test_a_key_that_is_a_person_s_own_number_is_personal_wherever_it_is_referred_to():
    assert kinds("pedidos", TableColumn("cpf_cliente", "number", refers=True)) == {"cpf_cliente": "cpf"}


@pytest.fixture(scope="module")
def sampled(engine):
    def verdict(values, name="x", type="text", table="t"):
        found = judge(table, [TableColumn(name, type, sample=[*map(str, values)])], engine.masker(MaskPlan(KINDS)))
        return (found[name].kind, found[name].basis) if found else None

    return verdict


def test_content_shows_a_kind_when_most_values_are_wholly_of_it(sampled):
    addresses = [f"ana{number}@example.com" for number in range(7)]
    assert sampled([*addresses, "", "n/a", "unknown"]) == ("email", "content")
    assert sampled([f"call {addresses[0]} today", *(f"note {n}" for n in range(50))]) == ("email", "free text")
    assert sampled([1234567890, 52998224725, 11144477735], type="number") == ("cpf", "content")


def test_ordinary_ids_are_no_kind(sampled):
    chance = random.Random(2)
    for digits in range(1, 20):
        start = chance.randrange(10 ** (digits - 1), 10**digits)
        for count in (1, 2, 5, 200):
            assert sampled(range(start, start + count), type="number") is None
            assert sampled(chance.randrange(10**digits) for _ in range(count)) is None


def test_a_weak_label_needs_the_content_to_agree(sampled):
    assert sampled([52998224725], "document", "number") == ("cpf", "content")
    assert sampled(["manual.pdf", "terms.pdf"], "document") is None


def test_names_count_except_as_the_names_of_things(sampled):
    names = ["Maria Souza", "John Smith", "Carlos Pereira"]
    assert sampled(names) == sampled(names, "author", table="books") == ("name", "content")
    assert sampled(names, "title", table="books") is None


def test_a_column_named_for_a_person_is_suggested_until_its_values_say_otherwise(sampled):
    assert judge("stores", [TableColumn("manager")], guess=True)["manager"].kind == "name"
    assert sampled(["M-1", "M-2"], "manager", table="stores") is None
    assert sampled([], "manager", table="stores") is None


def test_a_patient_s_records_are_health_and_a_list_of_diseases_is_not():
    assert kinds("conditions", "patient_id", "code", "description") == {"code": "health", "description": "health"}
    assert kinds("conditions", "code", "description") == kinds("orders", "patient_id", "code") == {}
    assert kinds("patients", "first", "last") == {"first": "name", "last": "name"}
