"""`appliance policy`."""

from pathlib import Path
from typing import Any

import click

from appliance.cli.client import call, in_org
from appliance.cli.common import (
    inert,
    json_option,
    member_option,
    org_option,
    print_columns,
    print_json,
    print_rows,
    read_text,
    say,
    workspace_option,
)
from appliance.cli.replay import since_option
from appliance.errors import Conflict
from appliance.policy.risks import risk_of
from appliance.policy.settings import parse_key

LARGEST_DRAFT = 2 << 20


@click.group()
def policy() -> None:
    """Show and change policy."""


@policy.command()
@member_option
@workspace_option
@org_option
@json_option
def show(member: str | None, workspace: str | None, org: str | None, as_json: bool) -> None:
    """Show the policy in force, and which layer sets each part."""
    shown = call("GET", in_org(org, "policy", member=member, workspace=workspace))
    if as_json:
        print_json(shown)
        return
    presets = ", ".join(name for name, enabled in shown["presets"].items() if enabled)
    unused = ", ".join(name for name, enabled in shown["presets"].items() if not enabled)
    print_columns(
        [
            *((key, found["value"], f"set by {found['set_by']}") for key, found in shown["settings"].items()),
            ("sudo", shown["traits"]["sudo"], "follows the profile"),
        ]
    )
    say(f"\nPresets on: {presets or 'none'}. Off: {unused or 'none'}. `appliance egress list` has the rules.")


def _report(changed: dict[str, Any], key: str) -> None:
    found = changed["settings"][key]
    whom = changed["workspace"] or changed["member"] or changed["org"]
    say(f"{key} is {found['value']} for {whom}, set by {found['set_by']}.")


@policy.command("set")
@click.argument("key")
@click.argument("value")
@click.option("--accept-risk", is_flag=True, help="Accept, on the record, the risk that the value names.")
@member_option
@workspace_option
@org_option
def set_setting(
    key: str, value: str, accept_risk: bool, member: str | None, workspace: str | None, org: str | None
) -> None:
    """Change one of the settings that `policy show` lists."""
    setting = parse_key(key)
    risk = risk_of(setting.key, setting.parse(value))
    path = in_org(org, "policy", "settings", setting.key, member=member, workspace=workspace)
    try:
        changed = call("PUT", path, {"value": value, "accept_risk": accept_risk})
    except Conflict as error:
        raise Conflict(f"{error}. To accept it, add --accept-risk") if risk and not accept_risk else error from None
    _report(changed, setting.key)
    if risk:
        say(f"The record shows that you accept this: {risk.text}.")
        for name in (name for name in risk.presets if changed["presets"].get(name) is False):
            say(f"For {name}'s downloads: appliance egress allow --preset {name} --org {changed['org']}")


@policy.command()
@click.argument("key")
@member_option
@workspace_option
@org_option
def unset(key: str, member: str | None, workspace: str | None, org: str | None) -> None:
    """Let the layer above decide a setting again."""
    key = parse_key(key).key
    _report(call("DELETE", in_org(org, "policy", "settings", key, member=member, workspace=workspace)), key)


@policy.command()
@click.argument("host")
@member_option
@workspace_option
@org_option
@json_option
def explain(host: str, member: str | None, workspace: str | None, org: str | None, as_json: bool) -> None:
    """Give the decision for HOST[:PORT] or a URL, and the rule that makes it. The default port is 443."""
    explained = call("GET", in_org(org, "policy", "explain", host=host, member=member, workspace=workspace))
    if as_json:
        print_json(explained)
    else:
        say(f"{explained['outcome']}: {inert(explained['reason'])}\nRule: {inert(explained['rule'])}")


@policy.command()
@click.argument("file")
@since_option
@org_option
@json_option
def rehearse(file: str, since: str, org: str | None, as_json: bool) -> None:
    """Replay recorded traffic against a draft, and list who would have been refused what. Nothing changes.

    FILE is a list of hosts to allow, or YAML with any of profile, egress.mode, allow, deny and revoke. It is laid
    over today's policy, in deny mode unless it says otherwise.
    """
    from appliance.cli.replay import load
    from appliance.policy import rehearsal
    from appliance.policy.draft import parse_draft

    draft = parse_draft(read_text(file, LARGEST_DRAFT), Path(file))
    stated, attempts = load(org, since)
    rows = [finding._asdict() for finding in rehearsal.rehearse(stated, draft, attempts)]
    columns = ["who", "workspace", "host", "connections", "was", "reason"]
    print_rows(rows, columns, as_json, f"The draft would have refused nothing in the last {since}.")
