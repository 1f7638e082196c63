"""The table of labels: what names mean, in three languages and in any spelling."""

import random
import string

import pytest

from bastion.masking import KINDS
from bastion.masking.labels import Strength, is_about_people, is_about_things, labels_of, table
from bastion.masking.labels.words import words_of

SURE = {
    "name": """
        first_name, FirstName, LASTNAME, c_last_name, customerName, contactlastname, nome_mae, NM_PACIENTE, nomecliente,
        Nome Completo, Nombre y apellidos, apellido1, ApellidoPaterno, vchApellidos, customer.name, mother_name
    """,
    "address": """
        address2, addressline1, ShipAddress, streetaddress, Endereço, ds_logradouro, linea_direccion1, Dirección,
        physical_address
    """,
    "birthdate": """
        DOB, dateOfBirth, Date of Birth, Data de Nascimento, dtnasc, dt_nascimento, datanascimento, fechanacimiento,
        Fecha de nacimiento, fec_nac
    """,
    "health": "diagnosis_code, Allergies, bloodtype, tipo_sanguineo, Diagnóstico, enfermedades, historia_clinica",
    "phone": "homephone, phonenumber, phone_2, strPhone, telcelular, Teléfono, nr_telefone, telefone_recado",
    "email": "E-mail, emailaddress, user_email, correo_electronico, Correo electrónico",
    "secret": """
        DB_PASSWORD, passwordhash, PasswordSalt, CACHE_PASSWORD, EMAIL_HOST_PASSWORD, ES_PASSWORD, NEXTAUTH_SECRET,
        SECRET_KEY_BASE, spring.datasource.password, SENHA_BANCO, contraseña_admin, DB_PASSWORD_STAGING, api.key
    """,
    "cpf": "nr_cpf, numcpf, cpfcliente, CPF/CNPJ",
    "national_id": "nationalidnumber, passport_no, drivers_license",
    "gender": "sexo, Gender",
    "marital_status": "maritalstatus, Estado Civil",
}
NOTHING = """
    address_id, id_endereco, cod_endereco, email_verified, has_phone, user_has_phone, phone_type, tipo_telefone,
    email_subject, mac_address, ip_address, bind-address, metrics-addr, password_min_length, secretName, tokens,
    max_tokens, public_key, primary_key, product_name, filename, hostname, nome_arquivo, nome_fantasia, metadata.name,
    app.kubernetes.io/name, valor_pis, aliquota_pis, boarding_pass, passwordless, addressed, birth_rate, hotel, compass,
    condicao_pagamento, nitro, telemetry, concept, namespace, renamed, passenger_count, bypass, intel, telnet,
    colspan, LOGNAME
"""


def listed(text):
    return [name.strip() for name in text.split(",")]


def kinds(name, weakest):
    return {label.kind for label in labels_of(name) if label.strength >= weakest}


@pytest.mark.parametrize("kind", SURE)
def test_these_names_say_their_kind(kind):
    assert [name for name in listed(SURE[kind]) if kind not in kinds(name, Strength.SURE)] == []


def test_these_names_mask_nothing_even_among_people():
    assert [name for name in listed(NOTHING) if kinds(name, Strength.AMONG_PEOPLE) & KINDS] == []


@pytest.mark.parametrize("name", ["name", "Nome", "nombres", "full_name", "fname", "manager_name", "mae"])
def test_these_are_names_only_among_people(name):
    assert [label.strength for label in labels_of(name)] == [Strength.AMONG_PEOPLE]


def test_every_sure_term_is_read_in_every_casing():
    missed = []
    for meaning in table.MEANINGS:
        for words in (term.split("_") for term in meaning.sure.split()):
            spellings = "_".join(words).upper(), " ".join(words).title(), "".join(map(str.title, words)), "".join(words)
            missed += [name for name in spellings if meaning.kind not in kinds(name, Strength.SURE)]
    assert missed == []


@pytest.mark.parametrize(
    ("owner", "names", "expected"),
    [
        ("customers", [], True),
        ("tb_pessoa_fisica", [], True),
        ("cad_alunos", [], True),
        ("", ["name", "email"], True),
        ("", ["nombre", "edad"], True),
        ("t1", ["name", "mother_name"], True),
        ("user_roles", ["name"], False),
        ("tipo_cliente", ["nome"], False),
        ("cliente_produto", ["nome"], False),
        ("suppliers", ["name", "email", "phone"], False),
        ("pets", ["name", "birth_date"], False),
        ("", ["Name", "Version", "Author", "Author-email"], False),
        ("", ["name", "support_email"], False),
        ("", ["NAME", "READY", "STATUS", "AGE", "IP"], False),
    ],
)
def test_what_is_about_people(owner, names, expected):
    assert is_about_people(owner, names) is expected


def test_no_other_term_hides_the_plural_of_a_table_s_name():
    people = set(f"{table.PEOPLE_IN_ENGLISH} {table.PEOPLE_IN_IBERIAN}".split()) - {*table.AMBIGUOUS_PEOPLE.split()}
    # `pais` is also a country.
    assert [word for word in people if not is_about_people(f"{word}s")] == ["pai"]
    assert [word for word in table.THINGS.split() if not is_about_things(f"{word}s")] == []


def test_a_table_may_be_about_neither():
    assert [is_about_things(owner) for owner in ("products", "metadata", "orders", "")] == [True, True, False, False]


def test_any_text_can_be_read():
    chance = random.Random(1)
    pieces = [*string.printable, "name", "de", "senha", "É", "\0", "\udc80", "中", "address", "s"]
    for _ in range(300):
        name = "".join(chance.choices(pieces, k=chance.choice([0, 3, 20, 400])))
        assert all(word.isascii() and word.islower() for word in words_of(name))
        strengths = [label.strength for label in labels_of(name)]
        assert strengths == sorted(strengths, reverse=True)
