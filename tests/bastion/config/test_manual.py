"""The manual keeps up with the program, and its links lead somewhere."""

import re
from pathlib import Path

from bastion.cli.main import program
from bastion.cli.verbs import root

DOCS = Path(__file__).parents[3] / "docs"


def commands(group):
    for name, command in group.commands.items():
        if not command.hidden:
            yield from [f"{name} {inner}" for inner in getattr(command, "commands", ())] or [name]


def anchors(page):
    prose = re.sub(r"(?ms)^```.*?^```", "", page.read_text())
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in re.findall(r"(?m)^#+ (.*)", prose)}


def test_every_command_is_listed():
    page = (DOCS / "engineers/signing-in.md").read_text()
    assert [name for name in (*commands(root), *commands(program)) if not re.search(f"`{name}[ `]", page)] == []


def test_links_lead_to_a_file_and_a_heading():
    broken = []
    for page in (DOCS.parent / "README.md", *DOCS.rglob("*.md")):
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []
