"""Links lead somewhere, every page can be found, and the files that the manual names exist."""

import re

from tests.manual.pages import DOCS, PAGES, ROOT, prose, quoted, sections


def links(page):
    """Each relative link's file and anchor."""
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", prose(page)):
        yield (page.parent / path).resolve() if path else page, anchor


def anchors(page):
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for _, title, _ in sections(page)}


def test_every_link_leads_to_a_file_and_a_heading():
    broken = [
        f"{page.relative_to(ROOT)}: {target}#{anchor}"
        for page in PAGES
        for target, anchor in links(page)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]
    assert broken == []


def index_of(page):
    """A page is listed by the README beside it, and a README by the one in the folder above."""
    return (page.parent.parent if page.name == "README.md" else page.parent) / "README.md"


def test_every_page_is_listed_by_its_index():
    pages = {*DOCS.rglob("*.md"), *ROOT.glob("*.md")} - {ROOT / "README.md"}
    assert DOCS / "reference/glossary.md" in pages
    assert [page for page in pages if page not in dict(links(index_of(page)))] == []


def test_the_source_files_that_a_page_names_exist():
    named = {(page.name, word) for page in PAGES for word in quoted(prose(page))}
    source = re.compile(r"(benchmarks|etc|protocols|tests)/[\w./-]+|(bastion|recordings)/[\w./-]*\w")
    assert [(page, word) for page, word in named if source.fullmatch(word) and not (ROOT / word).exists()] == []


def test_the_pages_that_the_source_names_exist():
    folders = [ROOT / name for name in ("bastion", "benchmarks", "etc", "protocols", "recordings", "tests")]
    files = [path for folder in folders for suffix in ("py", "toml", "yaml") for path in folder.rglob(f"*.{suffix}")]
    texts = (path.read_text() for path in files if "node_modules" not in path.parts)
    named = {page for text in texts for page in re.findall(r"\bdocs/[\w/-]+\.md", text)}
    assert named and [page for page in named if not (ROOT / page).exists()] == []
