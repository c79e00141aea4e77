"""`appliance egress`."""

from collections.abc import Callable
from typing import Any

import click

from appliance.cli.client import call, in_org
from appliance.cli.common import (
    Name,
    inert,
    json_option,
    member_option,
    org_option,
    print_json,
    print_rows,
    read_text,
    say,
    workspace_option,
)
from appliance.cli.replay import since_option
from appliance.errors import Invalid

LARGEST_LIST = 8 << 20

duration_option = click.option("--for", "duration", metavar="TIME", help="How long, like 30m or 7d. Default: for good.")
preset_option = click.option("--preset", type=Name("preset"), metavar="NAME", help="A preset, in place of hosts.")


def targets(command: Callable[..., None]) -> Callable[..., None]:
    file_option = click.option(
        "--file", "-f", metavar="FILE", help="Read hosts from a file, or with - from standard input."
    )
    for option in (org_option, workspace_option, member_option, file_option, click.argument("hosts", nargs=-1)):
        command = option(command)
    return command


def _change(route: list[str], org: str | None, hosts: tuple[str, ...], file: str | None, **body: str | None) -> Any:
    if file is None and hosts == ("-",):
        file, hosts = "-", ()
    text = "\n".join([*([read_text(file, LARGEST_LIST)] if file else []), *hosts])
    return call("POST", in_org(org, "egress", "rules", *route), {"hosts": text, **body})


def _switch_preset(method: str, preset: str, org: str | None, others: dict[str, Any]) -> None:
    if any(others.values()):
        raise Invalid("--preset is switched for the whole organisation and for good, and takes no hosts")
    call(method, in_org(org, "egress", "presets", preset))
    say(f"The preset {preset} is {'on' if method == 'PUT' else 'off'}.")


def _report_added(rules: list[dict[str, Any]], done: str) -> None:
    for expires in dict.fromkeys(rule["expires"] for rule in rules):
        patterns = [rule["pattern"] for rule in rules if rule["expires"] == expires]
        named = ", ".join(patterns) if len(patterns) <= 10 else f"{len(patterns)} hosts"
        say(f"{done} {named} in {rules[0]['origin']}, {f'until {expires}' if expires else 'for good'}.")


@click.group()
def egress() -> None:
    """Choose which hosts workspaces may reach.

    A host is written example.com, *.example.com for every name below it, either with :PORT, or as a URL.
    """


@egress.command()
@targets
@duration_option
@preset_option
def allow(org: str | None, preset: str | None, **given: Any) -> None:
    """Allow hosts: on ports 80 and 443, unless they name another."""
    if preset:
        _switch_preset("PUT", preset, org, given)
    else:
        _report_added(_change([], org, effect="allow", **given), "Allowed")


@egress.command()
@targets
@preset_option
def revoke(org: str | None, preset: str | None, **given: Any) -> None:
    """Take back every allow of these hosts, and close the connections that relied on it."""
    if preset:
        _switch_preset("DELETE", preset, org, given)
        return
    notes = _change(["remove"], org, effect="allow", **given)["notes"]
    say("\n".join(["Revoked.", *(f"Note: {inert(note)}" for note in notes)]))


@egress.command()
@targets
@duration_option
def block(org: str | None, **given: Any) -> None:
    """Refuse hosts whatever allows them, in observe mode too: on every port, unless they name one."""
    _report_added(_change([], org, effect="deny", **given), "Blocked")


@egress.command()
@targets
def unblock(org: str | None, **given: Any) -> None:
    """Take back a block."""
    _change(["remove"], org, effect="deny", **given)
    say("Unblocked.")


@egress.command("list")
@org_option
@json_option
def list_rules(org: str | None, as_json: bool) -> None:
    """List the rules in force, with who states each."""
    print_rows(
        call("GET", in_org(org, "egress", "rules")), ["effect", "pattern", "origin", "expires"], as_json, "No rules."
    )


@egress.command()
@org_option
@since_option
@json_option
def suggest(org: str | None, since: str, as_json: bool) -> None:
    """Turn observed traffic into a list that `egress allow --file` and `policy rehearse` read."""
    from appliance.cli.replay import load
    from appliance.policy import rehearsal

    suggestions = rehearsal.suggest(*load(org, since))
    if as_json:
        print_json([suggestion._asdict() for suggestion in suggestions])
        return
    for found in suggestions:
        say(f"{found.pattern}  # {found.connections} connections from {', '.join(found.workspaces)}")
    if not suggestions:
        say(f"# Nothing was observed in the last {since} that the rules do not allow.")
