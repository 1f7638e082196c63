"""What the shared databases hold, and the policy over them."""

from tests.harness.grants import EVERYTHING, grant, sql_denials
from tests.harness.samples import CPF, EMAIL, NAME

# A value of each type that has an encoding of its own in the binary protocol, or that drivers decode in their own way.
SAMPLES = {
    "tinyint": "-7",
    "smallint unsigned": "65535",
    "mediumint": "-70000",
    "int": "70000",
    "bigint unsigned": "18446744073709551615",
    "float": "1.5",
    "double": "0.1",
    "decimal(9, 3)": "12345.678",
    "bit(9)": "b'100000001'",
    "date": "'1984-02-29'",
    "time(6)": "'-100:34:56.000007'",
    "datetime(6)": "'2001-02-03 04:05:06.000007'",
    "timestamp": "'2001-02-03 04:05:06'",
    "char(8)": "'fixed'",
    "varchar(20)": "'ação 🐘'",
    "text": r"'a \\ and a '' and; more'",
    "blob": "x'00ff105c27'",
    "enum('glad', 'sad')": "'glad'",
    "set('x', 'y')": "'x,y'",
    "json": """'{"a": [1, 2]}'""",
}
_SAMPLES = f"""
create table samples ({", ".join(f"c{place} {type} null" for place, type in enumerate(SAMPLES))});
insert into samples values ({", ".join(SAMPLES.values())});
"""

PLAIN = f"""{_SAMPLES}
insert into samples values ();
create table items (id int primary key, label varchar(20) not null, price decimal(8, 2) check (price > 0));
insert into items values {", ".join(f"({n}, 'item {n}', {n * 1.25})" for n in range(1, 501))};
create view cheap as select id, label from items where price < 10;
create table scratch (id int auto_increment primary key, body longtext);
create table vault (id int);
create procedure pair(n int) begin select n; select label from items where id <= n order by id; end;
"""

SHOP = f"""{_SAMPLES}
create table customers (id int primary key, name varchar(80), email varchar(80) unique, profile json, note text);
insert into customers values
    (1, '{NAME}', '{EMAIL}', '{{"mother": "Odete Quaresma", "plan": "gold"}}', 'cpf {CPF}.'),
    (2, 'Teobaldo Vilaverde', 'teobaldo@example.com', '{{"plan": "free"}}', 'nothing personal');
create table calls (id int, number bigint not null, dst_number bigint, seconds int);
insert into calls values (1, 5511987654321, 5521912345678, 42);
create table years (born year, since year, note text);
insert into years values (1984, 2001, 'after');
create table large (id int primary key, email longtext, body longtext);
create procedure both_ways() begin
    select name from customers where id = 1; select note from customers where id = 1; end;
"""

RULED = f"""
create table orders (id int primary key, total int);
create table ledger (id int, amount int);
create table patients (id int, ward text, diagnosis text);
create table salaries (id int, amount int);
create table entries (word text);
create table guarded (word text);
create table people (id int primary key, cpf text);
create view pay as select amount from salaries;
insert into orders values (1, 10), (2, 20);
insert into ledger values (1, 5);
insert into patients values (1, 'east', 'gout');
insert into people values {", ".join(f"({n}, '{CPF}')" for n in range(1, 31))};
"""

HELD = {"guarded": {"verbs": ["insert"], "objects": ["guarded"]}, "bulk": {"returns": ["cpf"], "more_than": 10}}
USERS = {name: ["staff"] for name in ("unlimited", "limited", "ana", "viewer", "clerk", "caller")}
USERS |= {"rita": ["security"], "adam": ["platform"]}

POLICY = {
    "roles": {"auditor": ["security"], "admin": ["platform"]},
    "subjects": {"fields": ["customers.id"]},
    "grant": [
        grant("unlimited", ["plain", "small"], verbs=[*EVERYTHING, "opaque", "upload"], logins=["app", "reader"]),
        grant("limited", ["plain", "small"], verbs=EVERYTHING),
        grant("ana", ["shop", "ruled"], verbs=EVERYTHING),
        grant("caller", ["shop"], verbs=[*EVERYTHING, "opaque"]),
        grant("viewer", ["ruled"]),
        grant("clerk", ["ruled"], verbs=["select", "update"], objects=["orders"]),
    ],
    "rule": [
        {"id": "vault", "targets": ["plain", "small"], "users": ["limited"], "then": "deny"}
        | {"when": {"verbs": ["delete"], "objects": ["vault"]}},
        *sql_denials("sleep"),
        *(
            {"id": id, "targets": ["ruled"], "when": when, "then": "approve", "approvers": ["dba"]}
            for id, when in HELD.items()
        ),
    ],
    "mask": [
        {
            "id": "personal",
            "targets": ["shop"],
            "detect": ["cpf", "email"],
            "searchable": ["email"],
            "fields": {
                "customers.name": "name",
                "*.email": "email",
                "customers.profile.mother": "name",
                "years.born": "birth",
                "calls.number": "phone",
                "calls.dst_number": "phone",
                **{f"samples.c{place}": "sample" for place in range(len(SAMPLES))},
            },
        },
        {"id": "health", "targets": ["ruled"], "fields": {"patients.diagnosis": "health", "people.cpf": "cpf"}},
    ],
}
