import random

import pytest

from bastion.masking import KINDS, MaskPlan
from bastion.masking.columns import TableColumn, judge

TYPES = {"#": "number", "@": "time", "?": "boolean"}


def column(written):
    """`#` marks a number, `@` a time, `?` a boolean and `>` a foreign key."""
    return TableColumn(written.lstrip("#@?>"), TYPES.get(written[0], "text"), written[0] == ">")


def guessed(table, names):
    columns = [column(name) for name in names.split()]
    found = {name: each.kind for name, each in judge(table, columns, guess=True).items() if each.basis == "guess"}
    assert found.keys().isdisjoint(judge(table, columns)), "a guess must never mask a live column"
    return found


@pytest.mark.parametrize(
    ("table", "names", "expected"),
    [
        ("customer", "c_id c_first cust_ph c_credit", {"c_first": "name", "cust_ph": "phone"}),
        ("clientes", "codcli apecli dircli zona", {"apecli": "name", "dircli": "address"}),
        ("funcionario", "func_sal end_rua cargo", {"func_sal": "salary", "end_rua": "address"}),
        ("employee", "@bdate gndr pasword region", {"bdate": "birthdate", "gndr": "gender", "pasword": "secret"}),
        ("pharmacists", "name img_url", {"name": "name", "img_url": "photo"}),
        ("wrestlers", "name #age", {"name": "name", "age": "age"}),
        ("accounts", "#custid name", {"name": "name"}),
        ("bookings", ">guest_id city end", {"city": "city"}),
        ("password_resets", "token @created", {"token": "secret"}),
        ("payroll", ">employee_id #gross #hours", {"gross": "salary"}),
        ("examen_orina", "#id >id_cliente nitritos #ph @fecha #costo", {"nitritos": "health", "ph": "health"}),
        ("test_results", ">patient_id ?positive status", {"positive": "health"}),
        ("outcomes", "#id >treatment_id #lesion_count", {"lesion_count": "health"}),
        ("locacao", ">nss_funcionario >id_cliente", {"nss_funcionario": "national_id"}),
        ("comments", "name text", {"name": "name"}),
        ("patients", "ins_policy_num max_weight", {"ins_policy_num": "document"}),
        ("wallet_payments", "#id #sender_id ip_address", {"ip_address": "ip_address"}),
        ("appointments", ">patient_id reason room", {"reason": "health"}),
    ],
)
def test_what_a_reader_would_take_for_personal_is_suggested(table, names, expected):
    assert guessed(table, names) == expected


@pytest.mark.parametrize(
    ("table", "names"),
    [
        ("products", "name pic add end #weight"),
        ("stores", "name ph mobile city"),
        ("journal", "journal_name"),
        ("residents", "resident_id contact_id #num_of_staff"),
        ("test_results", ">student_id #score answer"),
        ("lab_tests", ">category_id name specimen"),
    ],
)
def test_things_ids_and_lists_of_what_is_on_offer_are_not(table, names):
    assert guessed(table, names) == {}


def test_content_outranks_a_guess_and_a_guess_outranks_free_text(engine):
    def verdict(*values):
        columns = [column(">patient_id"), TableColumn("outcome", sample=values)]
        return judge("exams", columns, engine.masker(MaskPlan(KINDS)), guess=True)["outcome"].kind

    assert verdict("ana@example.com") == "email"
    assert verdict("negative", "sent to ana@example.com") == verdict("negative") == "health"


def test_a_login_is_suggested_whatever_its_values(engine):
    found = judge("changes", [TableColumn("user", sample=["zs01"])], engine.masker(MaskPlan(KINDS)), guess=True)
    assert found["user"].kind == "username"


def test_any_name_can_be_judged():
    chance = random.Random(16)
    parts = ["", "_", "id", "1", "é", "名", " ", "user", "by", "name", "patient", "x" * 200]
    for _ in range(200):
        table, *names = ("".join(chance.choices(parts, k=chance.randrange(4))) for _ in range(4))
        assert judge(table, [*map(TableColumn, names)], guess=True).keys() <= set(names)
