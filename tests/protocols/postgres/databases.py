"""What the shared databases hold, and the policy over them."""

from tests.harness.grants import EVERYTHING, grant, sql_denials
from tests.harness.samples import CPF, EMAIL, NAME

# A value of each type that drivers decode in a way of their own.
SAMPLES = {
    "bool": "true",
    "int2": "7",
    "int4": "70000",
    "int8": "5511987654321",
    "float4": "1.5",
    "float8": "0.1",
    "numeric": "12345.678",
    "text": "ação",
    "varchar": "some words",
    "bpchar": "fixed",
    "name": "a name",
    "bytea": r"\x00ff10",
    "date": "1984-02-29",
    "time": "12:34:56",
    "timestamp": "2001-02-03 04:05:06",
    "timestamptz": "2001-02-03 04:05:06+00",
    "interval": "3 days 04:00:00",
    "uuid": "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11",
    "inet": "192.0.2.7",
    "json": '{"a": [1, 2]}',
    "jsonb": '{"b": {"c": null}}',
    "_int4": "{1,NULL,3}",
    "_text": '{x,"y z"}',
    "int4range": "[1,9)",
    "mood": "glad",
}
_SAMPLES = f"""
create type mood as enum ('glad', 'sad');
create table samples ({", ".join(f"a_{type} {type}" for type in SAMPLES)});
insert into samples values ({", ".join(f"'{value}'" for value in SAMPLES.values())});
"""

PLAIN = f"""{_SAMPLES}
insert into samples default values;
create table items (id int primary key, label text not null, price numeric(8, 2) check (price > 0));
insert into items select n, 'item ' || n, n * 1.25 from generate_series(1, 500) n;
create view cheap as select id, label from items where price < 10;
create table scratch (id int primary key, body text);
create table vault (id int);
create schema other;
create table other.items (id int);
create function chatter() returns int language plpgsql as $$
begin raise notice 'one' using detail = 'a detail', hint = 'a hint'; raise warning 'two'; return 3; end $$;
"""

SHOP = f"""{_SAMPLES}
create table customers (id int primary key, name text, email text unique, seen timestamptz, profile jsonb, note text);
insert into customers values
    (1, '{NAME}', '{EMAIL}', '2020-01-02 03:04:05+00', '{{"mother": "Odete Quaresma", "plan": "gold"}}', 'cpf {CPF}.'),
    (2, 'Teobaldo Vilaverde', 'teobaldo@example.com', null, '{{"plan": "free"}}', 'nothing personal');
create table calls (id int, number bigint, dst_number bigint, seconds int);
insert into calls values (1, 5511987654321, 5521912345678, 42);
create table notes (id int primary key, body text unique);
"""

RULED = """
create table orders (id int primary key, total int);
create table ledger (id int, amount int);
create table patients (id int, ward text, diagnosis text);
create table salaries (id int, amount int);
create table entries (word text);
create view pay as select amount from salaries;
insert into orders values (1, 10), (2, 20);
insert into ledger values (1, 5);
insert into patients values (1, 'east', 'gout');
insert into salaries values (1, 1000);
"""

POLICY = {
    "roles": {"auditor": ["security"]},
    "grant": [
        grant("unlimited", ["plain", "small"], verbs=[*EVERYTHING, "opaque"], logins=["app", "reader"]),
        grant("limited", ["plain", "small"], verbs=EVERYTHING),
        grant("ana", ["shop", "ruled"], verbs=EVERYTHING),
        grant("ana", ["web-1"], id="shell", logins=["deploy"]),
        grant("viewer", ["ruled"]),
        grant("clerk", ["ruled"], verbs=["select", "update"], objects=["orders"]),
    ],
    "rule": [
        {"id": "vault", "targets": ["plain", "small"], "users": ["limited"], "then": "deny"}
        | {"when": {"verbs": ["delete"], "objects": ["vault"]}},
        {"id": "watch-ledger", "targets": ["ruled"], "when": {"objects": ["ledger"]}, "then": "alert"},
        *sql_denials("pg_sleep"),
    ],
    "mask": [
        {
            "id": "personal",
            "targets": ["shop"],
            "detect": ["cpf", "email"],
            "searchable": ["email"],
            "fields": {
                "customers.name": "name",
                "customers.email": "email",
                "customers.profile.mother": "name",
                "calls.number": "phone",
                "calls.dst_number": "phone",
                **{f"samples.a_{type}": "sample" for type in SAMPLES},
            },
        },
        {"id": "terminals", "targets": ["web-1"], "detect": ["cpf", "email"]},
        {"id": "health", "targets": ["ruled"], "fields": {"patients.diagnosis": "health"}},
    ],
}
