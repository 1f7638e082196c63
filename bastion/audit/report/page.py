"""The summary as one HTML page."""

import tomllib
from importlib.resources import files

import jinja2

from bastion.audit.report.summary import Summary
from recordings.sanitise import printable

_LONGEST_TEXT = 300


def render(language: str, summary: Summary, **facts: object) -> str:
    words = tomllib.loads(files(__package__).joinpath("words.toml").read_text("utf-8"))[language]
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        # The page may be printed on a terminal on its way to a file.
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    pages.filters.update(
        number=lambda count: f"{count:,}".replace(",", words["thousands"]),
        moment=lambda time: time[:19].replace("T", " "),
        brief=lambda text: " ".join(str(text).split())[:_LONGEST_TEXT] + "…" * (len(str(text)) > _LONGEST_TEXT),
    )
    return pages.get_template("report.html").render(language=language, w=words, s=summary, **facts) + "\n"
