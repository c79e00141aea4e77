"""`appliance gate`."""

import shlex
from typing import Any

import click

from appliance.cli.client import call, in_org
from appliance.cli.common import json_option, org_option, print_columns, print_json, say

kind_argument = click.argument(
    "kind", type=click.Choice(["branch", "path", "unscanned", "command"], case_sensitive=False)
)


@click.group()
def gate() -> None:
    """Choose what the validation gate checks in a push. `appliance policy set` chooses what each check does."""


def _print_gate(shown: dict[str, Any]) -> None:
    def listed(names: list[str]) -> str:
        return ", ".join(names) or "none"

    commands = [f"{name} ({each['command']})" for name, each in shown["commands"].items()]
    subjects = {
        "secrets": f"unscanned paths: {listed(shown['unscanned'])}",
        "branches": f"protected: {listed(shown['branches'])}",
        "force": "any branch or tag",
        "paths": listed(["CI workflows", *shown["built_in_paths"], *shown["paths"]]),
        "size": f"gate.max_file_mb: {shown['max_file_mb']}",
        "commands": listed(commands),
    }
    print_columns([(f"gate.{check}", action, subjects[check]) for check, action in shown["actions"].items()])
    if not shown["enabled"]:
        say(f"\nThe gate is off for {shown['org']}. Turn it on with `appliance policy set gate.enabled true`.")


@gate.command()
@org_option
@json_option
def show(org: str | None, as_json: bool) -> None:
    """Show each check, what it does, and what it looks for."""
    (print_json if as_json else _print_gate)(call("GET", in_org(org, "gate")))


@gate.command()
@kind_argument
@click.argument("name", metavar="PATTERN|NAME")
@click.argument("command", nargs=-1, metavar="[-- COMMAND...]")
@click.option("--timeout", default="5m", show_default=True, metavar="TIME", help="How long a command may run.")
@org_option
def add(kind: str, name: str, command: tuple[str, ...], timeout: str, org: str | None) -> None:
    """Protect a branch, watch a path, exempt a path from the secret scan, or run a command on what is pushed.

    \b
    appliance gate add branch 'release/*'
    appliance gate add path infra/
    appliance gate add unscanned tests/fixtures/
    appliance gate add command lint -- 'npm ci && npm run lint'
    """
    line = command[0] if len(command) == 1 else shlex.join(command)
    body = {"kind": kind, "name": name, "command": line, "timeout": timeout}
    _print_gate(call("POST", in_org(org, "gate", "rules"), body))


@gate.command()
@kind_argument
@click.argument("name", metavar="PATTERN|NAME")
@org_option
def rm(kind: str, name: str, org: str | None) -> None:
    """Remove what `add` added."""
    _print_gate(call("POST", in_org(org, "gate", "rules", "remove"), {"kind": kind, "name": name}))
