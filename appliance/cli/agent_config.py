"""`appliance agent config` and `appliance agent doctor`."""

import json
import sys
from pathlib import Path

import click

from appliance import safekeeping
from appliance.agent import config as configuration
from appliance.agent import editing
from appliance.agent.providers import endpoints
from appliance.audit.events.agent import AgentCredential
from appliance.cli import agent_options as options
from appliance.cli.agent_server import kept_token
from appliance.cli.agent_telemetry import state as telemetry_state
from appliance.cli.common import json_option, print_columns, print_json, read_secret, say
from appliance.errors import Invalid, NotFound, Unavailable


@click.group(invoke_without_command=True)
@click.pass_context
def config(context: click.Context) -> None:
    """Save a provider's key, and change settings. Alone in a terminal, it asks for a key."""
    if context.invoked_subcommand:
        return
    if not sys.stdin.isatty():
        raise click.UsageError("give a command, such as `key anthropic` with the key on standard input")
    choices = click.Choice(endpoints.names(configuration.load(configuration.home())), case_sensitive=False)
    provider = click.prompt("Provider", type=choices, default="anthropic", err=True)
    if provider not in ("ollama", "vllm", "sglang"):
        context.invoke(key, provider=provider)
    context.invoke(set_setting, name="provider", value=provider)


@config.command()
@click.argument("provider")
@click.argument("misplaced", nargs=-1, metavar="")
@click.option("--remove", is_flag=True, help="Forget the saved key.")
def key(provider: str, misplaced: tuple[str, ...], remove: bool) -> None:
    """Save the key that is typed at a prompt, or given on standard input."""
    computer, provider = options.this_computer(Path()), provider.strip().lower()
    if provider not in (known := endpoints.names(configuration.load(computer.home))):
        # What was typed is not shown, since it may be the key.
        raise Invalid(f"name the provider first: one of {', '.join(known)}")
    endpoints.endpoint_of(provider, configuration.load(computer.home))
    file = endpoints.key_file(computer.home, provider)
    if remove and not file.exists():
        raise NotFound(f"no key is saved for {provider}")
    value = "" if remove else read_secret(f"Key for {provider}", misplaced).strip()
    if not remove and not endpoints.is_key(value):
        raise Invalid("that is not a key: it is empty, or holds a space or a character that no key has")
    try:
        computer.home.mkdir(0o700, parents=True, exist_ok=True)
        safekeeping.forget(file) if remove else safekeeping.keep(file, value.encode())
    except OSError as error:
        raise Unavailable(f"cannot write {file}: {error.strerror}") from None
    if problem := computer.log(AgentCredential(chain="", action="clear" if remove else "save", provider=provider)):
        say(f"Warning: {problem}", err=True)
    say(f"{'Removed' if remove else 'Saved'} the key for {provider}.")


def _shown(value: object) -> str:
    return value if isinstance(value, str) else "" if value is None else json.dumps(value)


@config.command("list")
@json_option
def list_settings(as_json: bool) -> None:
    """List every setting."""
    settings = editing.flattened(configuration.load(configuration.home()))
    print_json(settings) if as_json else print_columns([name, _shown(value)] for name, value in settings.items())


@config.command("get")
@click.argument("name")
def get_setting(name: str) -> None:
    """Print one setting."""
    say(_shown(editing.flattened(configuration.load(configuration.home())).get(".".join(editing.parse_key(name)))))


@config.command("set")
@click.argument("name")
@click.argument("value")
def set_setting(name: str, value: str) -> None:
    """Change a setting. A list takes commas."""
    editing.change(configuration.home(), name, value)
    say(f"Set {name}.")
    if editing.parse_key(name)[0].startswith("telemetry"):
        say(telemetry_state())


@config.command("unset")
@click.argument("name")
def unset_setting(name: str) -> None:
    """Put a setting back to its default."""
    editing.change(configuration.home(), name, None)
    say(f"Unset {name}.")


@config.command()
def token() -> None:
    """Print the token that `app-server --http` takes when it is given none."""
    say(kept_token(configuration.home()))


@click.command()
@json_option
@options.folder_option
def doctor(as_json: bool, folder: Path) -> None:
    """Report the agent's health and capabilities, with no secret. With --json, `ok` tells; else the exit status."""
    import asyncio

    from appliance.agent.doctor import examine

    found = asyncio.run(examine(options.this_computer(folder)))
    if as_json:
        print_json(found)
        return
    print_columns(
        [
            ["version", found["version"]],
            ["settings", found["config_path"]],
            ["provider", found["provider"] and f"{found['provider']} at {found['base_url']}"],
            ["model", found["default_text_model"]],
            ["key", found["api_key"]["source"]],
            ["posture", found["permission_posture"]],
            ["sandbox", f"{found['sandbox']['kind']}, {found['sandbox']['mode']}"],
            ["MCP servers", found["mcp"]["servers"]],
        ]
    )
    say("\n".join(f"Problem: {each}" for each in found["problems"]) or "The agent is ready.")
    sys.exit(not found["ok"])
