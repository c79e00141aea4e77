"""`appliance computer`."""

import click

from appliance.cli.client import call, in_org
from appliance.cli.common import json_option, org_option, print_columns, print_json, print_rows, say


@click.group()
def computer() -> None:
    """List, enrol and revoke members' own computers."""


@computer.command()
@click.option("--member", metavar="EMAIL", help="Whose computer it is. Default: your own.")
@org_option
@json_option
def code(member: str | None, org: str | None, as_json: bool) -> None:
    """Print a code that enrols one computer, within ten minutes."""
    made = call("POST", in_org(org, "computers", "codes"), {"member": member})
    if as_json:
        print_json(made)
    else:
        say(made["code"])
        say(
            f"On {made['member']}'s computer, run `appliance enrol {made['url']}` and paste it. "
            f"It works once, until {made['expires']}.",
            err=True,
        )


@computer.command("list")
@org_option
@json_option
def list_computers(org: str | None, as_json: bool) -> None:
    """List your computers. Admins and auditors see everyone's."""
    rows = call("GET", in_org(org, "computers"))
    columns = ["id", "name", "org", "owner", "system", "version", "last_contact"]
    print_rows(rows, columns, as_json, "No computers. `appliance computer code` begins an enrolment.")
    for why in () if as_json else dict.fromkeys(row["cut_off"] for row in rows if row["cut_off"]):
        say(f"Cut off: {why}.", err=True)


@computer.command()
@click.argument("which", metavar="ID|NAME")
@org_option
def revoke(which: str, org: str | None) -> None:
    """Cut a computer off for good, and close all that it has open."""
    call("DELETE", in_org(org, "computers", which.strip() or "-"))
    say(f"Revoked {which}. What it has cloned stays on its disk.")


@computer.command()
@json_option
def status(as_json: bool) -> None:
    """Show this computer's enrolment, and whether its agent is connected."""
    from appliance.enrol import minding
    from appliance.enrol.home import Home
    from appliance.wire.computer import Profile

    home = Home()
    enrolment, found, profile = home.enrolment(), minding.ask(home), home.read(Profile)
    standing = found[1] if found else None
    shown = {
        "id": enrolment.id,
        "name": enrolment.name,
        "url": enrolment.origin,
        "org": profile and profile.org,
        "owner": profile and profile.member,
        "connected": standing is not None and not standing.trouble,
        "trouble": standing.trouble if standing else "the agent is not running; `appliance run` starts it",
        "waiting_reports": standing and standing.waiting,
        "log": str(home.log),
    }
    if as_json:
        print_json(shown)
    else:
        print_columns(shown.items())
