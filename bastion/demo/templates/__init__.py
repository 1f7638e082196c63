"""The files that the demo writes, the page that its provider shows, and the text that it prints."""

import shlex

import jinja2

from bastion.client.ssh_config import quote


def render(name: str, **values: object) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("bastion.demo"),
        autoescape=jinja2.select_autoescape(["html.j2"]),
        undefined=jinja2.StrictUndefined,
        keep_trailing_newline=True,
        trim_blocks=True,
    )
    environment.filters.update(shell=lambda word: shlex.quote(str(word)), ssh=quote)
    return environment.get_template(f"{name}.j2").render(values)
