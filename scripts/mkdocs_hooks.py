"""What ``mkdocs.yml`` adds to the manual: each command's help, and docstrings as Markdown."""

import re
from typing import Any

import click
import griffe

from gpucycle.cli import app

_ROLE = re.compile(r":(?:func|meth|class|attr|mod):`~?([\w.]+)`")
_RETURNS = re.compile(r"^Returns\n-+\n(.*?)(?=^\w+\n-+$|\Z)", re.MULTILINE | re.DOTALL)
_SHARED = re.compile(r"^(\w+(?:, \w+)+)\n((?: {4}.*\n?)+)", re.MULTILINE)
_DEFINITION = re.compile(r"^([^\s-].*)\n {4}(?=\S)", re.MULTILINE)


def on_page_markdown(markdown: str, **_: Any) -> str:
    """Put each command's help in place of ``<!-- commands -->``."""
    return markdown.replace("<!-- commands -->", "\n".join(map(_help, app.commands.values())))


def _help(command: click.Command) -> str:
    context = click.Context(command, info_name=f"gpucycle {command.name}", terminal_width=84)
    return f"## {command.name}\n\n```text\n{command.get_help(context)}\n```\n"


class Docstrings(griffe.Extension):
    """Turn Sphinx's roles into links, and keep Returns as the prose that it is in scanpy's style."""

    def on_instance(self, *, obj: griffe.Object, **_: Any) -> None:
        if obj.docstring:
            text = _ROLE.sub(
                r'<autoref identifier="\1" optional><code>\1</code></autoref>', obj.docstring.value
            )
            obj.docstring.value = _SHARED.sub(_one_by_one, _RETURNS.sub(_as_prose, text))


def _one_by_one(entry: re.Match[str]) -> str:
    """Parameters that share a description would otherwise all be shown with the first one's default."""
    first, *rest = entry[1].split(", ")
    return f"{first}\n{entry[2].rstrip()}\n" + "".join(f"{name}\n    See ``{first}``.\n" for name in rest)


def _as_prose(section: re.Match[str]) -> str:
    return "Result\n------\n" + _DEFINITION.sub(r"\n\1\n:   ", section[1])
