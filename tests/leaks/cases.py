"""Tables of cases, as text, for any SQL dialect.

    name: FIRST STATEMENT
        NEXT STATEMENT <<< its parameters, or the data that it copies in, split at `|`
        other> A STATEMENT THAT SOMEONE ELSE RUNS, DIRECTLY

A line that ends in a backslash goes on. `$NAME` stands for something that each database supplies, such as a file.
A case runs in a transaction that is rolled back, unless its name ends in `!`: then it runs as written, on a new
connection, and the database is restored afterwards.
"""

import re
from dataclasses import dataclass


@dataclass(frozen=True)
class Step:
    sql: str
    data: tuple[str, ...] = ()
    by_other: bool = False


@dataclass(frozen=True)
class Case:
    name: str
    steps: tuple[Step, ...]
    commits: bool = False

    def __str__(self):
        return self.name


def step(line):
    sql, _, data = line.removeprefix("other> ").partition(" <<< ")
    return Step(sql, tuple(data.split("|")) if data else (), line.startswith("other> "))


def load(path):
    text = re.sub(r"\\\n +", "", re.sub(r"(?m)^#.*\n", "", path.read_text()))
    cases = []
    for block in re.split(r"\n+(?=\S)", text.strip()):
        name, _, lines = block.partition(": ")
        steps = tuple(step(line.strip()) for line in lines.splitlines())
        assert steps and name not in map(str, cases), f"{path.name}: {name} is empty or repeated"
        cases.append(Case(name.removesuffix("!"), steps, name.endswith("!")))
    return cases
