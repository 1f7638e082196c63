"""How many of the personal columns of public schemas are found by their names and types, and how many others.

    python -m benchmarks.masking.schemas FOLDER [--show]

`schemas.toml` says where each schema is published, and has its personal columns, model-labelled. Save each schema in
FOLDER as NAME.sql, joined into one file if it has several. No rows are read, so this is what `scan` finds while the
tables are empty.
"""

import re
import sys
import tomllib
from collections import Counter
from pathlib import Path

from bastion.masking.columns import TableColumn, judge

_NAME = r'[`"\[]?([\w$]+)[`"\]]?'
_TABLE = rf"(?:if not exists\s+|only\s+)?(?:[`\"\[@]?\w+[`\"\]]?\.|%\w+%)*{_NAME}"
_FOREIGN_KEY = r"foreign key\s*(?:`?\w+`?\s*)?\(([^)]*)\)"
_CONSTRAINT = re.compile(r"(?i)(?:constraint|primary|foreign|unique|key|index|check|fulltext|spatial|period for)\b")
_TYPES = {
    "boolean": r"bool|bit\b|tinyint\(1\)|flag",
    "number": r"\w*int(?:eger|\d)?\b|\w*serial|numeric|number|decimal|float|double|real|\w*money|year",
    "time": "(?:small)?date|time",
    "binary": r"\w*blob|bytea|image|\w*binary",
    "other": "uuid|geo",
}


def _definitions(text, start):
    """The items in the brackets that open before `start`."""
    depth, first = 1, start
    for sign in re.compile(r"'(?:[^'\\]|\\.)*'|[(),]").finditer(text, start):
        depth += (sign[0] == "(") - (sign[0] == ")")
        if not depth or (depth == 1 and sign[0] == ","):
            yield text[first : sign.start()].strip()
            first = sign.end()
        if not depth:
            return


def tables_in(sql):
    """Each table's columns, from its CREATE TABLE and the foreign keys that ALTER TABLE adds."""
    sql = re.sub(r"(?s)--[^\n]*|/\*.*?\*/", "", sql)
    altered = re.findall(rf"(?i)alter table\s+{_TABLE}([^;]*)", sql)
    tables = {}
    for found in re.finditer(rf"(?i)create\s+table\s+{_TABLE}\s*\(", sql):
        items = list(_definitions(sql, found.end()))
        constraints = " ".join([*items, *(rest for name, rest in altered if name.lower() == found[1].lower())])
        keys = set(re.findall(r"\w+", " ".join(re.findall(_FOREIGN_KEY, constraints.lower()))))
        columns = tables[found[1]] = []
        for item in items:
            if not _CONSTRAINT.match(item) and (column := re.match(rf'{_NAME}\s+["\[]?(.*)', item, re.DOTALL)):
                name, rest = column[1], column[2].lower()
                kind = next((kind for kind, pattern in _TYPES.items() if re.match(pattern, rest)), "text")
                columns.append(TableColumn(name, kind, name.lower() in keys or " references " in rest))
    return tables


def _listed(tables):
    return {f"{table}.{column}".lower() for table, columns in tables.items() for column in columns.split()}


def measure(sql, labels):
    """The personal columns that were found and missed, and the others that were flagged and left alone."""
    tables = tables_in(sql)
    every = {f"{table}.{column.name}".lower() for table, columns in tables.items() for column in columns}
    flagged = _listed({table: " ".join(judge(table, columns, guess=True)) for table, columns in tables.items()})
    personal = _listed(labels["personal"])
    if strange := personal - every:
        raise SystemExit(f"the schema has no {', '.join(sorted(strange))}")
    others = every - personal - _listed(labels.get("either", {}))
    return {
        "found": personal & flagged,
        "missed": personal - flagged,
        "flagged": others & flagged,
        "left": others - flagged,
    }


def _row(name, counts):
    personal, others = counts["found"] + counts["missed"], counts["flagged"] + counts["left"]
    found = f"{counts['found']} of {personal} ({counts['found'] / personal:.0%})"
    return f"| {name} | {found} | {counts['flagged']} of {others} |"


def main(folder, show):
    print("| Schema | Personal columns found | Others flagged |\n|---|---|---|")
    totals = {}
    for name, labels in tomllib.loads(Path(__file__).with_suffix(".toml").read_text()).items():
        if (path := folder / f"{name}.sql").exists():
            result = measure(path.read_text(errors="replace"), labels)
            counts = Counter({key: len(columns) for key, columns in result.items()})
            totals.setdefault(labels["set"], Counter()).update(counts)
            print(_row(name, counts))
            for key in ("missed", "flagged") if show else ():
                print(f"    {key}:", *sorted(result[key]))
    for name, counts in totals.items():
        print(_row(f"All of the {name} set", counts))


if __name__ == "__main__":
    main(Path(sys.argv[1]), "--show" in sys.argv)
