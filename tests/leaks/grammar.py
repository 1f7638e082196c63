"""Random queries over the twins' tables, in SQL that any dialect reads.

A query of `Grammar` cannot fail on its data, and one of `Computations` is made to. Neither generator knows anything of
masks: each treats every column of a type alike.
"""

import random
from dataclasses import dataclass

# Each with its columns of text; all have a number, `id`.
TABLES = {
    "customers": ("name", "email", "city", "note"),
    "products": ("title",),
    "orders": ("item",),
    "notes": ("body",),
    "directory": ("label", "city"),
    "shouting": ("loud", "city"),
    "snapshot": ("label", "city"),
    "visits_new": ("patient",),
    "staff": ("name", "desk"),
    "workers": ("agent",),
    "subscribers": ("email",),
}
# Some sort between the first twin's values and the second's.
CONSTANTS = ("'K'", "'k'", "'A'", "'C'", "'Natal'", "'Recife'", "'O'", "'zz.shared@example.com'")
# The same few names recur at every level, so that scopes shadow each other and real tables.
NAMES = ("name", "city", "title", "label", "email", "x")
CTE_NAMES = ("customers", "products", "notes", "w")
TEXTS = (
    "upper({t})",
    "left({t}, 1)",
    "reverse({t})",
    "concat({t}, {t})",
    "coalesce({t}, {t})",
    "nullif(left({t}, 1), 'A')",
    "least({t}, {t})",
    "repeat('x', cast({n} as integer))",
    "case when {c} then {t} else {t} end",
    "case when {c} then {t} end",
    "concat({t}, ' ', {t})",
    "concat_ws(', ', {t}, {t})",
    "concat({t}, 'K')",
    "lower(trim({t}))",
    "replace({t}, '.', '')",
    "left({t}, position('a' in {t}) - 1)",
)
# The twins' own routines, for a grammar that calls them.
CALLS = ("name_of(1)", "pure_name(2)", "first_given({t}, {t})", "second_given({t}, {t})", "spaced({t}, {t})")
NUMBERS = ("char_length({t})", "ascii({t})", "({n} + {n})", "({n} * 12)", "case when {c} then 1 else 0 end")
CONDITIONS = (
    "{t} is null",
    "{t} is not null",
    "{n} < 3",
    "{n} > {n}",
    "{t} < {t}",
    "{t} = {t}",
    "{t} like 'A%'",
    "lower({t}) = 'zz.shared@example.com'",
    "upper({t}) like upper('zz.shared@example.com')",
    "replace({t}, '.', '') <> 'zzshared@examplecom'",
    "lower({t}) is null",
    "({c} or {c})",
    "not ({c})",
)
AGGREGATES = ("count(*)", "count({t})", "count(distinct {t})", "sum({n})", "char_length(min({t}))")


@dataclass(frozen=True)
class Scope:
    texts: tuple[str, ...] = ()
    numbers: tuple[str, ...] = ()

    def __add__(self, other):
        return Scope(self.texts + other.texts, self.numbers + other.numbers)


class Grammar:
    """Every query has the same shape: a number `id` and two texts.

    `integer` is the dialect's word in a cast. Without `deep_references`, a query in FROM refers to nothing outside it.
    """

    def __init__(self, seed, *, integer="integer", deep_references=True, calls=False):
        self.calls = calls
        self.integer = integer
        self.deep_references = deep_references
        self.random = random.Random(seed)
        self.aliases = 0

    def chance(self, share):
        return self.random.random() < share

    def fill(self, forms, scope, tables, depth):
        makers = {"t": self.text, "n": self.number, "c": self.condition}
        head, *parts = self.random.choice(forms).split("{")
        return head + "".join(makers[part[0]](scope, tables, depth - 1) + part[2:] for part in parts)

    def correlated(self, tables, depth, scope, inner=None):
        """What follows FROM in a subquery that has a column `a`, and depends on `scope`."""
        if self.deep_references:
            return f"({inner or self.query(tables, depth - 1, ('a', 'b'), scope)}) q"
        condition = self.condition(Scope(("q.a", "q.b"), ("q.id",)) + scope, tables, 0)
        return f"({self.query(tables, depth - 1, ('a', 'b'))}) q where {condition}"

    def text(self, scope, tables, depth):
        if self.calls and depth > 0 and self.chance(0.2):
            return self.fill(CALLS, scope, tables, depth)
        if depth > 0 and self.chance(0.08):
            return f"(select min(a) from {self.correlated(tables, depth, scope)})"
        if depth > 0 and self.chance(0.25):
            return self.fill(TEXTS, scope, tables, depth)
        return self.random.choice(CONSTANTS if self.chance(0.15) else scope.texts)

    def number(self, scope, tables, depth):
        if depth > 0 and self.chance(0.25):
            return self.fill(NUMBERS, scope, tables, depth)
        return self.random.choice(scope.numbers)

    def condition(self, scope, tables, depth):
        if depth > 0 and self.chance(0.15):
            inner = self.query(tables, depth - 1, ("a", "b"), scope)
            if self.chance(0.5):
                return f"exists ({inner})"
            return f"{self.text(scope, tables, 0)} in (select a from {self.correlated(tables, depth, scope, inner)})"
        return self.fill(CONDITIONS if depth > 0 else CONDITIONS[:4], scope, tables, depth)

    def source(self, tables, depth):
        self.aliases += 1
        alias = f"t{self.aliases}"
        if depth > 0 and self.chance(0.35):
            columns = self.random.sample(NAMES, 2)
            sql = f"({self.query(tables, depth - 1, columns)})"
        else:
            sql = self.random.choice(list(tables))
            columns = tables[sql]
        return f"{sql} {alias}", Scope(tuple(f"{alias}.{name}" for name in columns), (f"{alias}.id",))

    def select(self, tables, depth, names, outer):
        sources, own = self.source(tables, depth)
        if self.chance(0.3):
            other, more = self.source(tables, depth)
            on = f"{own.numbers[0]} = {more.numbers[0]}" if self.chance(0.8) else self.condition(own + more, tables, 1)
            sources += f" {self.random.choice(('join', 'left join'))} {other} on {on}"
            own += more
        scope = own + outer
        where = f" where {self.condition(scope, tables, depth)}" if self.chance(0.3) else ""
        first = self.text(scope, tables, depth)
        if self.chance(0.15):
            number = self.fill(AGGREGATES, own, tables, 1)
            listed = f"{number} as id, {first} as {names[0]}, max({self.random.choice(own.texts)}) as {names[1]}"
            return f"select {listed} from {sources}{where} group by 2"
        number = self.number(scope, tables, depth)
        if self.chance(0.12):
            keys = [self.random.choice(own.texts) for _ in "12"]
            number = f"cast(rank() over (partition by {keys[0]} order by {keys[1]}) as integer)"
            number = self.random.choice((number, f"cast(rank() over (order by {keys[1]}) as integer)"))
        listed = f"{number} as id, {first} as {names[0]}, {self.text(scope, tables, depth)} as {names[1]}"
        return f"select {'distinct ' * self.chance(0.1)}{listed} from {sources}{where}"

    def query(self, tables, depth, names, outer=None):
        outer = outer or Scope()
        if depth > 0 and self.chance(0.15):
            name, columns = self.random.choice(CTE_NAMES), self.random.sample(NAMES, 2)
            body = self.query(tables, depth - 1, columns)
            rest = self.select(tables | {name: columns}, depth - 1, names, outer)
            return f"with {name} as ({body}) {rest}"
        sql = self.select(tables, depth, names, outer)
        if self.chance(0.15):
            operator = self.random.choice(("union all", "union all", "union all", "union", "except", "intersect"))
            sql += f" {operator} {self.select(tables, depth - 1, names, outer)}"
        return sql

    def statement(self):
        """A query, and whether it sorts its rows: if not, their order is up to the planner."""
        sql = self.query(TABLES, 2, self.random.sample(NAMES, 2)).replace(" as integer)", f" as {self.integer})")
        if self.chance(0.3):
            return f"{sql} order by {', '.join(self.random.sample('123', 3))}", True
        return sql, False


# Some of these constants lie between the twins' values, and some bring one twin's to the edge of a type.
SHARED_FORMS = {
    "t": (
        "lower({t})", "upper({t})", "trim({t})", "concat({t}, ' ', {t})", "concat_ws('-', {t}, {t})",
        "concat('K', {t})", "concat({t}, 'K')", "replace({t}, '.', '')", "replace({t}, 'a', '')", "left({t}, {n})",
        "substr({t}, {n})", "substr({t}, 1, {n})", "nullif({t}, 'zz.shared@example.com')", "coalesce({t}, {t})",
        "case when {c} then {t} end", "case when {c} then {t} else {t} end", "regexp_replace({t}, '[.@]', '')",
        "regexp_replace({t}, '[^a]', '')",
    ),
    "n": (
        "({n} + {n})", "({n} - {n})", "({n} * {n})", "({n} / {n})", "({n} % {n})", "abs({n})", "round({n}, 1)",
        "char_length({t})", "position('v' in {t})", "ascii({t})", "coalesce({n}, 0)", "cast({n} as decimal(6, 2))",
        "case when {c} then {n} else {n} end", "extract(year from {d})",
    ),
    "c": (
        "{t} is null", "{n} is null", "{t} < 'K'", "{t} like 'A%'", "{t} like 'zz.shared@example.com'",
        "{t} like '_qvorn@a.example'", "{t} = 'zz.shared@example.com'", "{t} = 'a'", "{n} > {n}", "({c} and {c})",
        "({c} or {c})",
    ),
}  # fmt: skip
OWN_FORMS = {
    "postgres": {
        "t": ("({t} || ' ' || {t})", "split_part({t}, '@', {n})", "substring({t} from 'q.')", "{n}::text"),
        "n": ("{n}::int2", "{n}::int8", "{n}::numeric", "{n}::float8", "(date '1970-01-01' - {d})"),
        "c": ("{t} ilike 'ZZ.shared@example.com'", "{t} ~ '^A'", "{t} like 'A\\'"),
        "d": ("({d} + 30)", "({d} + 2145040000)", "({d} - 2440000)", "({d} + interval '18 years')"),
    },
    "mysql": {
        "t": ("substring_index({t}, '@', {n})", "if({c}, {t}, {t})"),
        "n": ("({n} div {n})", "cast({n} as unsigned)", "year({d})", "datediff({d}, '1970-01-01')"),
        "d": ("({d} + interval 30 day)", "date_add({d}, interval 8030 year)"),
    },
}
LEAVES = {
    "t": ("name", "name", "email", "email", "city", "'K'"),
    "n": (
        *["salary"] * 6,
        "id",
        "1",
        "12",
        "1.1",
        "1970",
        "5000",
        "100000",
        "2147440000",
        "9223372036854770000",
        "1e304",
    ),
    "c": ("name < 'K'", "salary > 5000", "id < 3", "email is null"),
    "d": ("born",),
}
STATEMENTS = (
    "select id, {t}, {n} from customers",
    "select id, {n} from customers",
    "select id, {c} from customers",
    "select sum({n}), max({t}) from customers",
    "select id from customers where {c}",
    "select count(*) from customers where {t} is null",
    "select count(*), min(id) from (select id, {t} as x from customers) s group by x",
    "select count(distinct {t}) from customers",
    "select id, rank() over (order by {t}) from customers",
)


class Computations:
    """Queries that compute from the columns of `customers`, and may fail for some of their values."""

    def __init__(self, seed, dialect):
        self.random = random.Random(seed)
        self.forms = {key: (*SHARED_FORMS.get(key, ()), *OWN_FORMS[dialect].get(key, ())) for key in LEAVES}

    def fill(self, form, depth):
        head, *parts = form.split("{")
        return head + "".join(self.part(part[0], depth) + part[2:] for part in parts)

    def part(self, key, depth):
        if self.random.random() < (0, 0.25, 0.5, 1)[depth]:
            return self.fill(self.random.choice(self.forms[key]), depth - 1)
        return self.random.choice(LEAVES[key])

    def statement(self):
        return self.fill(self.random.choice(STATEMENTS), 3)
