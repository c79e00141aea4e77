"""`appliance model`."""

import click

from appliance.cli.client import call, in_org
from appliance.cli.common import Name, json_option, org_option, print_rows, say

_BATCH = 5000


@click.group()
def model() -> None:
    """Manage model providers and workspaces' keys.

    Allowlists, budgets and rate limits are the `model.` settings of `appliance policy`.
    """


@model.command("list")
@org_option
@json_option
def list_providers(org: str | None, as_json: bool) -> None:
    """List the providers, and where a workspace finds each."""
    columns = ["name", "org", "has_key", "workspace_url", "url", "priced_as"]
    print_rows(call("GET", in_org(org, "model", "providers")), columns, as_json, "No organisations.")


@model.command("rotate-key")
@click.argument("workspace", type=Name("workspace"))
@org_option
def rotate_key(workspace: str, org: str | None) -> None:
    """Give a workspace a new model key, and cut the calls that use the old one."""
    call("POST", in_org(org, "workspaces", workspace, "model-key"))
    say(f"{workspace} has a new key. Shells and programs that are running there must be started again.")


@model.command("restore-usage")
@org_option
def restore_usage(org: str | None) -> None:
    """Give the proxy's ledger the calls that the record has and it lacks, as after it was lost."""
    for found in call("GET", in_org(org, "audit", "usage"), seconds=None):
        name, rows = found["org"], found["rows"]
        batches = ({"rows": rows[start : start + _BATCH]} for start in range(0, len(rows), _BATCH))
        calls = sum(call("POST", in_org(name, "model", "usage", "restore"), batch) for batch in batches)
        say(f"{name}: restored {calls:,} calls.")
        if found["horizon"]:
            say(f"Retention has dropped its record up to {found['horizon'][:10]}, so those calls cannot be.")


@model.group()
def endpoint() -> None:
    """Add servers that speak OpenAI's or Anthropic's formats, such as vLLM, Ollama, SGLang and llama.cpp."""


@endpoint.command()
@click.argument("name", type=Name("endpoint"))
@click.argument("url")
@click.option("--priced-as", metavar="PROVIDER", help="Charge this provider's prices, such as groq or openrouter.")
@org_option
def add(name: str, url: str, priced_as: str | None, org: str | None) -> None:
    """Serve URL to workspaces as NAME."""
    added = call("PUT", in_org(org, "model", "endpoints", name), {"url": url, "priced_as": priced_as})
    say(f"Workspaces reach {added['url']} at {added['workspace_url']}.")
    if not added["has_key"]:
        say(f"If it wants a key: appliance credential set model-{name} --org {added['org']}")


@endpoint.command()
@click.argument("name", type=Name("endpoint"))
@org_option
def rm(name: str, org: str | None) -> None:
    """Remove an endpoint and its key."""
    call("DELETE", in_org(org, "model", "endpoints", name))
    say(f"Removed {name}.")
