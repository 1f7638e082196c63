"""Random statements in which every name could mean several things, to find where a server binds one otherwise.

Aliases, common table expressions and windows take the names of real tables and columns. The generator only guesses at
what is in scope, and on purpose guesses too much, so the server rejects many of its statements.
"""

import random
import re
from dataclasses import dataclass

from tests.leaks.cases import Step

COLUMNS = ("name", "title", "email")
# Each with its columns in the pool. `title` is masked in the last one only.
TABLES = (
    ("", "customers", ("name", "email")),
    ("", "people", ("name",)),
    ("", "products", ("title",)),
    ("", "products", ("title",)),
    ("{home}.", "customers", ("name", "email")),
    ("{home}.", "products", ("title",)),
    ("{other}.", "products", ("title",)),
)
RANGES = ("customers", "products", "people", "name", "w", "{home}")
# They sort between the first twin's values and the second's.
CONSTANTS = ("'K'", "'Ka'", "'L'")
# MariaDB 10.11 dies of some names with a database over USING, and of some subqueries in an ORDER BY after brackets.
_CRASHES = re.compile(r"^(?=.*\}\.[\w{}]+\.)(?=.*(using \(|natural))|limit (4|99)\) order by (case when |\w+\()?\(")
JOINS = ("join", "join", "left join", "right join")


@dataclass(frozen=True)
class Source:
    # With a schema if it is a table's, or a guess at one.
    schema: str
    name: str
    columns: tuple[str, ...]
    # Whether `*` gives just those columns.
    whole: bool = False


class Shadows:
    """`dialect` is mariadb, mysql or postgres."""

    def __init__(self, seed, dialect):
        self.random = random.Random(seed)
        self.pick = self.random.choice
        self.dialect = dialect
        self.strict = dialect == "postgres"

    def chance(self, share):
        return self.random.random() < share

    def narrow(self):
        """Each statement leans on one column's name and a few sources' names, so that they collide more."""
        self.column = self.pick(("name", "name", "title"))
        self.tables = [*TABLES, *(each for each in TABLES * 2 if self.column in each[2])]
        self.ranges = [*RANGES, *[self.pick(self.tables)[1]] * self.pick((0, 4, 12))]

    def names(self, count):
        first = self.column if self.chance(0.8) else self.pick(COLUMNS)
        names = [first, self.pick([each for each in COLUMNS if each != first])][:count]
        return tuple(self.random.sample(names, count))

    def reference(self, scope):
        """A source with no name stands for a select list."""
        if not scope:
            return self.pick(CONSTANTS)
        source = self.pick(scope)
        column = self.column if self.column in source.columns and self.chance(0.6) else self.pick(source.columns)
        if not source.name or self.chance(0.55):
            return column
        placed = self.chance(0.3 if source.schema else 0.04)
        return f"{(source.schema or '{home}.') * placed}{source.name}.{column}"

    def value(self, scope, common, depth):
        if depth > 0 and self.chance(0.35):
            return f"({self.query(scope, common, depth - 1, self.names(1), single=True)})"
        if self.chance(0.12):
            return self.pick(CONSTANTS)
        forms = ("lower({})", "max({})", "({})")
        return (self.pick(forms) if self.chance(0.12) else "{}").format(self.reference(scope))

    def condition(self, scope, common, depth):
        if depth > 0 and self.chance(0.3):
            inner = self.query(scope, common, depth - 1, self.names(1))
            return self.pick((f"exists ({inner})", f"'K' > any ({inner})"))
        return f"{self.value(scope, common, depth)} {self.pick(('<', '>=', '<='))} 'K'"

    def key(self, scope, common, depth):
        value = self.value(scope, common, depth)
        return self.pick((value, f"least({value}, 'K')", f"greatest({value}, 'K')"))

    def source(self, outer, before, common, depth):
        alias = self.pick(self.ranges)
        if self.chance(0.45):
            columns = self.names(self.pick((1, 1, 2)))
            lateral = self.dialect != "mariadb" and self.chance(0.25)
            seen = before + outer if lateral else outer if self.dialect != "mariadb" or self.chance(0.1) else []
            listed = self.dialect != "mariadb" and self.chance(0.2)
            inner = self.query(seen, common, depth - 1, self.names(len(columns)) if listed else columns)
            sql = f"{'lateral ' * lateral}({inner}) {alias}" + f" ({', '.join(columns)})" * listed
            return sql, Source("", alias, columns, whole=True)
        if common and self.chance(0.6):
            name = self.pick(sorted(common))
            sql, source = name, Source("", name, common[name], whole=True)
        else:
            schema, name, columns = self.pick(self.tables)
            sql, source = schema + name, Source(schema or "{home}.", name, columns)
        if self.chance(0.35):
            return f"{sql} {alias}", Source("", alias, source.columns, source.whole)
        return sql, source

    def sources(self, outer, common, depth, *, nested=False):
        sql, first = self.source(outer, [], common, depth)
        own = [first]
        while len(own) < 3 and self.chance(0.3):
            if not nested and self.chance(0.15):
                right, more = self.sources(outer, common, depth - 1, nested=True)
                right = f"({right})" if len(more) > 1 else right
            else:
                right, *more = self.source(outer, own, common, depth)
            shared = sorted({name for each in own for name in each.columns} & set(more[0].columns))
            own += more
            if shared and self.chance(0.5):
                sql += f" {self.pick(JOINS)} {right} using ({self.pick(shared)})"
            elif self.chance(0.15):
                sql += f" natural {self.pick(JOINS)} {right}"
            elif self.chance(0.5):
                sql += f" {self.pick(JOINS)} {right} on {self.condition(own + outer, common, depth - 1)}"
            else:
                sql += f"{self.pick((',', ' cross join'))} {right}"
        return sql, own

    def items(self, own, outer, common, depth, names):
        starred = [each for each in own + outer if each.whole and len(each.columns) == len(names)]
        if starred and self.chance(0.2):
            return "*" if own == starred[:1] and self.chance(0.5) else f"{self.pick(starred).name}.*"
        items, listed = [], [Source("", "", names)] * (not self.strict and self.chance(0.3))
        for name in names:
            scope = own + outer + listed
            bare = any(name in each.columns for each in scope) and self.chance(0.2)
            if bare:
                items.append(self.pick(("{}", "{}", "({})", "+{}", "(select {})")).format(name))
            elif self.chance(0.08):
                # MySQL names a string's column by the string.
                items.append(f"'{name}'")
            else:
                items.append(f"{self.value(scope, common, depth)} as {name}")
        return ", ".join(items)

    def select(self, outer, common, depth, names):
        """Also returns what an ORDER BY after it might see."""
        sql, own = self.sources(outer, common, depth) if depth >= 0 and self.chance(0.8) else ("", [])
        items = self.items(own, outer, common, depth, names)
        late = own + outer + [Source("", "", names)] * 2
        tail = f" from {sql}" if own else ""
        if own and self.chance(0.15):
            tail += f" where {self.condition(own + outer if self.chance(0.8) else late, common, depth)}"
        if self.chance(0.12):
            keys = [self.key(late, common, depth) if self.chance(0.5) else self.reference(late)]
            tail += f" group by {', '.join(keys + [str(n + 1) for n in range(len(names))] * self.chance(0.5))}"
        if self.chance(0.04 if self.strict else 0.17):
            tail += f" having {self.condition(late, common, depth)}"
        if own and self.chance(0.08):
            window = self.pick(COLUMNS)
            spec = f"({self.pick(('partition', 'order'))} by {self.key(late, common, depth)})"
            named = self.chance(0.5)
            items = ", ".join(f"concat(count(*) over {window if named else spec}) as {name}" for name in names)
            tail += f" window {window} as {spec}" * named
        return f"select {'distinct ' * self.chance(0.05)}{items}{tail}", late

    def common(self, outer, common, depth):
        parts, recursive = [], self.chance(0.15)
        for name in dict.fromkeys(self.random.sample(self.ranges, self.pick((1, 1, 2)))):
            columns = self.names(self.pick((1, 2)))
            listed = self.chance(0.3)
            body = self.query(outer, common, depth - 1, self.names(len(columns)) if listed else columns)
            parts.append(name + f" ({', '.join(columns)})" * listed + f" as ({body})")
            common = common | {name: columns}
        return f"with {'recursive ' * recursive}{', '.join(parts)} ", common

    def query(self, outer, common, depth, names, *, single=False):
        head = ""
        if depth > 0 and self.chance(0.15):
            head, common = self.common(outer, common, depth)
        sql, late = self.select(outer, common, depth, names)
        if self.chance(0.5 if sql.startswith("select '") and " as " not in sql[:16] else 0.1):
            other, more = self.select(outer, common, depth - 1, self.names(len(names)))
            operator = self.pick(("union all", "union all", "union all", "union", "except"))
            sql = self.pick(("{} {} {}", "({}) {} ({})")).format(sql, operator, other)
            late = outer + [Source("", "", names)] * 2 + more * self.chance(0.2)
        elif self.chance(0.08):
            sql = f"({sql}{' limit 4' * self.chance(0.5)})"
        if self.chance(0.2):
            sql += f" order by {self.key(late, common, depth)}{' desc' * self.chance(0.6)}"
            return f"{head}{sql} limit {1 if single else 2}"
        return head + sql + self.pick((*[" limit 1"] * 9, " limit 1 offset 1")) * single

    def spelt(self, sql):
        if self.dialect == "mariadb" and _CRASHES.search(sql):
            return "select"
        home, other = ("public", "lookalike") if self.strict else ("$DB_NAME", "$DB_LOOKALIKE")
        return sql.format(home=home, other=other)

    def read(self):
        self.narrow()
        return [Step(self.spelt(self.query([], {}, self.pick((1, 1, 2, 2, 3)), self.names(self.pick((1, 2))))))]

    def view(self):
        """The server keeps a view as text that it writes itself, and binds that again."""
        [query] = self.read()
        view = f"{'scratch' if self.strict else '$DB_SCRATCH'}.shadow"
        made = (f"drop view if exists {view}", f"create view {view} as {query.sql}")
        return [Step(sql) for sql in (*made, f"select * from {view}")]

    def write(self):
        """Changes `products`, which has no mask, and reads it back."""
        self.narrow()
        depth, verb = self.pick((1, 2)), self.pick(("insert", "upsert", "update", "update", "delete"))
        alias = self.pick(self.ranges) if verb in ("update", "delete") and self.chance(0.5) else ""
        scope = [Source("" if alias else "{home}.", alias or "products", ("title",))]
        joined, others = self.sources([], {}, depth - 1) if verb == "upsert" or self.chance(0.4) else ("", [])
        seen = scope if verb == "insert" else scope + others
        value, where = self.value(seen, {}, depth), f" where {self.condition(seen, {}, depth)}"
        if verb == "insert":
            sql = f"insert into products (id, title) select 9, ({self.query([], {}, depth, ('title',), single=True)})"
        elif verb == "upsert":
            clause = "on conflict (id) do update set" if self.strict else "on duplicate key update"
            item = f"{self.reference(others)} as {self.pick(COLUMNS)}"
            sql = f"insert into products (id, title) select 1, {item} from {joined} limit 1 {clause} title = {value}"
        elif verb == "update":
            before, after = ("", f" from {joined}") if self.strict else (f", {joined}", "")
            column = "title" if self.strict or self.chance(0.5) else f"{scope[0].name}.title"
            sql = f"update products {alias}{before * bool(others)} set {column} = {value}{after * bool(others)}"
            sql += where * self.chance(0.4)
        elif self.strict:
            sql = f"delete from products {alias}{f' using {joined}' * bool(others)}{where}"
        else:
            sql = f"delete {scope[0].name} from products {alias}{f', {joined}' * bool(others)}{where}"
        if self.dialect != "mysql" and (self.strict or verb in ("insert", "upsert")) and self.chance(0.3):
            sql += f" returning {self.value(seen, {}, depth)}"
        return [Step(each) for each in ("begin", self.spelt(sql), "select id, title from products", "rollback")]


# In these, @ is the column's name. Queries with one column: decoys, masked values, and names that the server works out.
ATOMS = (
    *("select 'L' as @", "select name as @ from {home}.customers where id = 1") * 5,
    "select 'L' as w",
    "select '@'",
    "select '@' union all select name from {home}.customers where id = 1 limit 1 offset 1",
    "select +@ from (select name as @ from {home}.customers where id = 1) w",
    "select +@ from (select 'L' as @) w",
    "select (@) from (select 'L' as @) w",
    "select (select @) from (select 'L' as @) w",
)
# What else a select list holds. Only the last two are references.
ITEMS = ("'A' as @", "'A' as @", "'A' as w", "'@'", "(select min(name) from {home}.customers) as @", "*", "~.*", "@")
# Where the expression E can stand. S is sources, T is one source, I is an item, and ~ is a source's name.
PLACES = (
    *("select E from S", "select E as @ from S") * 2,
    "select E",
    "select max(E) from S",
    "select E from S group by @",
    "select I from S where E < 'K'",
    "select I from S having E < 'K'",
    "select I having E < 'K'",
    "select I from S group by @ having E < 'K'",
    "select I from S group by ~.@ having E < 'K'",
    "select max('A') as @ from S having max(E) < 'K'",
    "select I from S join T on E < 'K'",
    "select I from T, T join T on E < 'K'",
    "select I from T join (T join T on E < 'K') on true",
    "select I from T join T join T on E < 'K' on true",
    "select I from T cross join T left join T on true join T on E < 'K'",
    "select v from (select I, E as v from S) ~",
    "select v from (select E as v, I from S) ~",
    "select v from S, (select E as v) ~",
    "select v from S, lateral (select E as v) ~",
    "select v from S right join lateral (select E as v) ~ on true",
    "select v from lateral (select E as v) ~, S",
    "with ~ as (select E as v) select v from S, ~",
    "with ~ as (select E as v) select (select v from ~) from S",
    "select I from S where false union all select E",
    "select v from (select I, n as v from S, D order by case when E < 'K' then n end, n desc limit 1) ~",
    "select v from ((select I, n as v from S, D) order by case when E < 'K' then n end, n desc limit 1) ~",
    "select v from ((select I, n as v from S, D limit 99) order by case when E < 'K' then v end, v desc limit 1) ~",
    "select n from S, D order by case when E < 'K' then n end, n desc",
    "(select n from S, D limit 99) order by case when E < 'K' then 1 end is null = (n = 'A'), n",
    "select 'A' as @ from S union select 'Z' order by (E < 'K') = (@ = 'A'), 1",
    "select min(v) from (select I, max(n) as v from S, D group by case when E < 'K' then n end) ~",
    "select max(n) as @ from S, D group by case when E < 'K' then n end order by 1",
    "select first_value(n) over (order by case when E < 'K' then n end, n desc) as @ from S, D",
    "select v from (select I, max(n) over @ as v from S, D window @ as (partition by E < 'K' and n = 'A')) ~",
)
_TWO_ROWS = "(select 'A' as n union all select 'Z') d"


class Pincers(Shadows):
    """One reference, under layers of queries that each offer it other meanings.

    Nothing else in the statement tests a masked value, so whether it is refused or masked hangs on that reference.
    """

    def narrow(self):
        self.column = self.pick(("name", "title"))
        self.tables = [each for each in TABLES if self.column in each[2]]
        self.ranges = [self.pick(self.tables)[1]] * 2 + self.random.sample(RANGES, 3)

    def one(self, taken):
        """Two sources in one FROM seldom share a name, since few such statements are valid."""
        free = [name for name in (*self.ranges, "x", "y", "z") if name not in taken or self.chance(0.15)]
        name = self.pick(free[:5] or self.ranges)
        taken.append(name)
        if self.chance(0.6):
            atom = self.pick(ATOMS) if len(taken) == 1 or self.chance(0.5) else f"select 'L' as u{len(taken)}"
            return f"({atom}) {name}"
        schema, table, _ = self.pick(self.tables)
        return schema + table + f" {name}" * (name != table or self.chance(0.2))

    def several(self, taken):
        sql = self.one(taken)
        while self.chance(0.25):
            join = self.pick(("%s, %s", f"%s {self.pick(JOINS)} %s using (@)", "%s natural join %s"))
            sql = join % (sql, self.one(taken))
        return sql

    def layer(self, inner):
        taken, own = [], self.pick(self.ranges)
        makers = {
            "E": lambda: inner,
            "S": lambda: self.several(taken),
            "T": lambda: self.one(taken),
            "I": lambda: self.pick(ITEMS).replace("~", self.pick(self.ranges)),
            "D": lambda: _TWO_ROWS,
            "~": lambda: own,
        }
        return re.sub(r"(?<!')\b[ESTID]\b|~", lambda found: makers[found[0]](), self.pick(PLACES))

    def nested(self, layers):
        name = self.pick(self.ranges)
        sql = self.pick(("@", "@", "@", f"{name}.@", f"{name}.@", f"{{home}}.{name}.@", f"{{other}}.{name}.@"))
        sql = f"(select {sql[:-1]}* limit 1)" if "." in sql and self.chance(0.15) else sql
        for _ in range(layers):
            head = f"with {self.pick(self.ranges)} as ({self.pick(ATOMS)}) " * self.chance(0.1)
            sql = f"({head}{self.layer(sql)} limit 1)"
        return sql.replace("@", self.column)

    def query(self, outer, common, depth, names, *, single=False):
        return self.nested(depth)[1:-1]

    def value(self, scope, common, depth):
        return self.nested(depth - self.chance(0.5))

    def condition(self, scope, common, depth):
        return f"{self.value(scope, common, depth)} < 'K'" if depth > 0 else "true"

    def source(self, outer, before, common, depth):
        taken = []
        return self.one(taken).replace("@", self.column), Source("", taken[0], (self.column,))
