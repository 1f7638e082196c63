"""Reads the headings, tables and links of the project's Markdown files."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"
PAGES = sorted([*ROOT.glob("*.md"), *DOCS.rglob("*.md"), *(ROOT / "etc").glob("*/*.md")])


def prose(page):
    """The page without its blocks of code."""
    return re.sub(r"(?ms)^ *```.*?^ *```", "", page.read_text())


def quoted(text):
    """What stands in backticks."""
    return re.findall(r"`([^`]+)`", text)


def sections(page):
    """Each heading's level and title, and the text up to the next heading."""
    parts = re.split(r"(?m)^(#+) (.*)$", prose(page))
    return [(len(marks), title, text) for marks, title, text in zip(parts[1::3], parts[2::3], parts[3::3], strict=True)]


def section(page, wanted):
    """The text under a heading, with that of its subsections."""
    found = sections(page)
    start = [title for _, title, _ in found].index(wanted)
    end = next((at for at in range(start + 1, len(found)) if found[at][0] <= found[start][0]), len(found))
    return "".join(text for _, _, text in found[start:end])


def rows(text, column):
    """The rows of every table that has this column, each as a dict by the table's header."""
    for table in re.findall(r"(?m)(?:^\|.*\n)+", text):
        header, _, *body = (
            [cell.strip() for cell in re.split(r"(?<!\\)\|", line)[1:-1]] for line in table.splitlines()
        )
        if column in header:
            yield from (dict(zip(header, cells, strict=True)) for cells in body)


def listed(text, column):
    """The words in backticks in one column, in sorted order and with any repeats."""
    return sorted(word for row in rows(text, column) for word in quoted(row[column]))
