"""`appliance agent`."""

import click

from appliance.cli.main import LazyGroup

COMMANDS = {
    "app-server": ("agent_server", "app_server", "Serve the Runtime API."),
    "config": ("agent_config", "config", "Save a provider's key, and change settings."),
    "doctor": ("agent_config", "doctor", "Report the agent's health and capabilities."),
    "exec": ("agent_exec", "execute", "Run one task, with nobody to ask."),
    "serve": ("agent_serve", "serve", "Serve an editor (ACP) or an MCP client."),
    "trust": ("agent_trust", "trust", "Let this folder's hooks run."),
    "web": ("agent_web", "web", "Converse in a browser on this computer."),
}


@click.group(cls=LazyGroup, table=COMMANDS)
def agent() -> None:
    """A coding agent, which needs no appliance."""
