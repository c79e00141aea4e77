"""`appliance agent`."""

import os
import sys
from pathlib import Path

import click
from click.core import ParameterSource

from appliance.cli import agent_options as options
from appliance.cli.main import LazyGroup

COMMANDS = {
    "app-server": ("agent_server", "app_server", "Serve the Runtime API."),
    "config": ("agent_config", "config", "Save a provider's key, and change settings."),
    "doctor": ("agent_config", "doctor", "Report the agent's health and capabilities."),
    "exec": ("agent_exec", "execute", "Run one task, with nobody to ask."),
    "serve": ("agent_serve", "serve", "Serve an editor (ACP) or an MCP client."),
    "telemetry": ("agent_telemetry", "telemetry", "Show whether telemetry is on, and what it holds."),
    "trust": ("agent_trust", "trust", "Let this folder's hooks run."),
    "web": ("agent_web", "web", "Converse in a browser on this computer."),
}


@click.group(cls=LazyGroup, table=COMMANDS, invoke_without_command=True)
@options.continue_option
@options.resume_option
@click.option("--plan", is_flag=True, help="Start in plan mode, which only reads.")
@options.model_option
@options.provider_option
@options.sandbox_option
@click.option(
    "--posture",
    type=click.Choice(["ask", "auto-review", "full-access"], case_sensitive=False),
    help="When you are asked before a tool runs.",
)
@options.folder_option
@click.pass_context
def agent(
    context: click.Context,
    latest: bool,
    resume: str | None,
    plan: bool,
    model: str | None,
    provider: str | None,
    sandbox: str | None,
    posture: str | None,
    folder: Path,
) -> None:
    """A coding agent, which needs no appliance. With no command, it converses in this terminal."""
    if command := context.invoked_subcommand:
        if any(context.get_parameter_source(name) is ParameterSource.COMMANDLINE for name in context.params):
            raise click.UsageError(f"give options after the command: appliance agent {command} [OPTIONS]")
        return
    if latest and resume is not None:
        raise click.UsageError("give --continue or --resume, not both")
    if not (sys.stdin.isatty() and sys.stdout.isatty()) or os.getenv("TERM") == "dumb":
        raise click.UsageError("a conversation needs a terminal; in a script, use `appliance agent exec PROMPT`")
    import asyncio

    from appliance.agent.terminal.conversing import converse

    mode = "plan" if plan else None
    changes = options.given(mode=mode, model=model, model_provider=provider, permission_posture=posture)
    asyncio.run(converse(options.this_computer(folder, sandbox), changes, latest, resume))
