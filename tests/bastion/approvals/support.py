"""Who is there, what the database holds, and the policy over it."""

from tests.harness.samples import CPFS

SPARE = [f"eng{number}" for number in range(90)]
JOBS = {name: ["engineering"] for name in SPARE} | {"rita": ["security"], "robot": ["dba"], "hr": ["platform"]}
PEOPLE = {"dora": ["dba", "engineering"], "dirk": ["dba"], "petra": ["dpo"], "adam": ["platform"], "otto": ["other"]}

SHOP = f"""
create table customers (id int primary key, name text, cpf text, profile jsonb);
create table notes (id int primary key, body text);
create table marks (mark text);
create table patients (id int, diagnosis text);
create table payroll (id int);
insert into customers
    select n, 'Name ' || n, cpf, '{{"plan": "free"}}' from unnest(array{CPFS!r}) with ordinality as t(cpf, n);
insert into customers select n, 'Name ' || n, null from generate_series(31, 60) n;
insert into notes select id, coalesce('called about ' || cpf, 'nothing personal') from customers;
insert into patients select n, 'gout' from generate_series(1, 5) n;
"""


def _hold(name, targets, approvers, when, **keys):
    return {"id": name, "targets": targets, "when": when, "then": "approve", "approvers": [approvers]} | keys


_ENGINEERS = {"groups": ["engineering"]}
POLICY = {
    "roles": {"auditor": ["security"], "admin": ["platform"]},
    "grant": [
        {"id": "data", **_ENGINEERS, "targets": ["shop", "paged", "bare"], "logins": ["app"]}
        | {"verbs": ["read", "write"], "objects": ["customers", "notes", "marks", "patients"], "purpose": "support"},
        {"id": "hosts", **_ENGINEERS, "targets": ["web-1"], "logins": ["deploy"]}
        | {"verbs": ["shell", "exec", "upload", "download"]},
        {"id": "payroll", **_ENGINEERS, "targets": ["shop"], "logins": ["app"], "objects": ["payroll"]}
        | {"basis": "contract", "on_request": {"approvers": ["dba"], "longest": "2h"}},
        {"id": "see-cpf", **_ENGINEERS, "targets": ["shop", "web-1"], "reveal": ["cpf"]}
        | {"on_request": {"approvers": ["dpo"], "longest": "30m"}},
        {"id": "break-glass", **_ENGINEERS, "targets": ["web-2"], "logins": ["deploy"]}
        | {"on_request": {"approvers": ["dba"], "emergency": True}},
    ],
    "mask": [
        {"id": "personal", "targets": ["shop", "paged", "web-1"], "detect": ["cpf", "email"], "searchable": ["cpf"]}
        | {"fields": {"customers.cpf": "cpf", "*.diagnosis": "health"}},
    ],
    "rule": [
        _hold("writes", ["shop"], "dba", {"verbs": ["insert", "delete"], "objects": ["marks", "patients"]}),
        _hold("whole-health", ["shop"], "dpo", {"objects": ["patients"], "all_columns": True}),
        _hold("health-writes", ["shop"], "dpo", {"verbs": ["insert"], "objects": ["patients"]}),
        _hold("impatient", ["shop"], "dba", {"matches": "impatient"}, wait="1s"),
        _hold("bulk-cpf", ["shop", "bare"], "dpo", {"returns": ["cpf"], "more_than": 10}),
        _hold("paging", ["paged"], "dpo", {"returns": ["cpf"], "more_than": 10, "within": "1h"}),
        _hold("touching", ["web-1"], "dba", {"matches": "^touch "}),
        _hold("secrets", ["web-1"], "dba", {"verbs": ["upload", "download"], "objects": ["*/guarded*"]}),
        {"id": "never", "targets": ["shop"], "when": {"matches": "forbidden"}, "then": "deny"},
        {"id": "no-bulk-health", "targets": ["paged"], "when": {"returns": ["health"], "more_than": 2}, "then": "deny"},
        {"id": "many-cpfs", "targets": ["web-1"], "when": {"returns": ["cpf"], "more_than": 2}, "then": "alert"},
    ],
}
