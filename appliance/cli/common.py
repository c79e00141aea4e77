"""Options and output that the commands share."""

import json
import sys
from collections.abc import Iterable, Sequence
from typing import Any

import click

from appliance.errors import ApplianceError, Invalid
from appliance.text import inert as inert


class Name(click.ParamType[str]):
    """Becomes part of a URL, so it is checked here, where the message can still say what was wrong."""

    def __init__(self, kind: str) -> None:
        self.name = kind

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> str:
        from appliance.names import parse_name

        return parse_name(value, self.name)


org_option = click.option(
    "--org", type=Name("organisation"), metavar="NAME", help="The organisation. Needed only where several fit."
)
name_argument = click.argument("name", type=Name("workspace"))
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
yes_option = click.option("--yes", "-y", is_flag=True, help="Do not ask first.")
member_option = click.option("--member", metavar="EMAIL", help="For this member alone.")
workspace_option = click.option("--ws", "--workspace", "workspace", metavar="NAME", help="For this workspace alone.")


def say(text: str, err: bool = False) -> None:
    """For a sentence that holds the server's words."""
    click.echo("\n".join(map(inert, text.expandtabs().split("\n"))), err=err)


def print_json(value: Any) -> None:
    click.echo(json.dumps(value, indent=2))


def print_link(made: dict[str, Any], as_json: bool) -> None:
    if as_json:
        print_json(made)
    else:
        say(made["link"])
        say(f"It works once, until {made['expires']}. Whoever holds it can take the account.", err=True)


def _cell(value: object) -> str:
    return inert((", ".join(map(str, value)) or None) if isinstance(value, list) else value)


def print_columns(rows: Iterable[Sequence[object]]) -> None:
    cells = [list(map(_cell, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    click.echo("\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells))


def print_rows(rows: list[dict[str, Any]], columns: Sequence[str], as_json: bool, if_none: str) -> None:
    if as_json:
        print_json(rows)
    elif rows:
        print_columns([[name.upper() for name in columns], *([row[name] for name in columns] for row in rows)])
    else:
        click.echo(if_none)


def confirm(question: str, yes: bool) -> None:
    if yes:
        return
    if not sys.stdin.isatty():
        raise ApplianceError(f"{question} There is no terminal to answer on; add --yes to go ahead")
    click.confirm(question, abort=True, err=True)


def read_text(source: str, limit: int) -> str:
    """A file, or with `-` standard input."""
    name = "standard input" if source == "-" else source
    try:
        with click.open_file(source, "rb") as file:
            content: bytes = file.read(limit + 1)
    except OSError as error:
        raise Invalid(f"cannot read {name}: {error.strerror}") from None
    if len(content) > limit:
        raise Invalid(f"{name} is over the limit of {limit // 1024} KiB")
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise Invalid(f"{name} is not UTF-8 text; save it as UTF-8") from None


def read_secret(prompt: str, misplaced: Sequence[str]) -> str:
    """Typed unseen, or from standard input. `misplaced` is what the command line had in its place."""
    from appliance.names import LARGEST_CREDENTIAL

    if misplaced:
        raise Invalid("a value on the command line shows in history and `ps`; give it on standard input instead")
    if sys.stdin.isatty():
        return str(click.prompt(prompt, hide_input=True, err=True))
    return read_text("-", LARGEST_CREDENTIAL)
