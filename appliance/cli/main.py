"""The `appliance` command. A subcommand's module is imported only when it runs, to keep start-up short."""

import os
import sys
from importlib import import_module
from typing import Any

import click

from appliance import __version__
from appliance.errors import ApplianceError

# name: (module, attribute, summary)
COMMANDS = {
    "agent": ("agent", "agent", "A coding agent, which needs no appliance."),
    "approvals": ("approvals", "approvals", "Decide what workspaces have asked for."),
    "audit": ("audit", "audit", "Read, export and verify the record."),
    "chat": ("chat", "chat", "List, export and delete hosted chats."),
    "computer": ("computer", "computer", "List, enrol and revoke members' own computers."),
    "credential": ("credential", "credential", "Store secrets that workspaces never see."),
    "dotfiles": ("template", "dotfiles", "Have your own settings in each new workspace."),
    "egress": ("egress", "egress", "Choose which hosts workspaces may reach."),
    "enrol": ("enrol", "enrol", "Give this computer the organisation's git and models."),
    "gate": ("gate", "gate", "Choose what the validation gate checks in a push."),
    "github": ("github", "github", "Connect the GitHub App."),
    "image": ("image", "image", "Import and build the images that workspaces start from."),
    "install": ("install", "install", "Install on this machine, or on the inventory's hosts."),
    "label": ("label", "label", "Check the signed label of a commit."),
    "login": ("login", "login", "Sign in to an appliance."),
    "logout": ("login", "logout", "End the sign-in."),
    "member": ("member", "member", "Manage an organisation's members."),
    "model": ("model", "model", "Choose which models workspaces may use."),
    "operator": ("operators", "operator", "Manage the people who run the appliance."),
    "org": ("org", "org", "Manage organisations."),
    "packages": ("packages", "packages", "See who fetched a package, and block releases."),
    "policy": ("policy", "policy", "Show and change policy."),
    "quota": ("sizes", "quota", "Show how much of each quota is used."),
    "repo": ("repo", "repo", "Choose which repositories workspaces may use."),
    "run": ("run", "run", "Run a command of this computer's in the governed environment."),
    "session": ("sessions", "session", "List and revoke sign-ins."),
    "size": ("sizes", "size", "Choose the sizes that workspaces can have."),
    "ssh-config": ("ssh_config", "ssh_config", "Let ssh and desktop IDEs reach workspaces."),
    "sso": ("sso", "sso", "Let members sign in through OpenID Connect."),
    "status": ("status", "status", "Show whether the appliance is healthy."),
    "telemetry": ("telemetry", "telemetry", "Add up what members' agents have chosen to report."),
    "template": ("template", "template", "Keep ready-made choices for new workspaces."),
    "token": ("sessions", "token", "Make API tokens for scripts and CI."),
    "tunnel": ("tunnel", "tunnel", "Carry SSH to a workspace, as ssh's ProxyCommand."),
    "unenrol": ("enrol", "unenrol", "Undo this computer's enrolment, and leave nothing behind."),
    "uninstall": ("install", "uninstall", "Remove the appliance and keep its data."),
    "usage": ("usage", "usage", "Report what model calls have used and cost."),
    "whoami": ("login", "whoami", "Show where the commands go, and as whom."),
    "ws": ("workspace", "ws", "Create and use workspaces."),
}


class LazyGroup(click.Group):
    def __init__(self, *arguments: Any, table: dict[str, tuple[str, str, str]], **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._table = table

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self._table)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self._table:
            return None
        module, attribute, _ = self._table[cmd_name]
        command: click.Command = getattr(import_module(f"appliance.cli.{module}"), attribute)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, _, summary) in self._table.items()])


@click.group(cls=LazyGroup, table=COMMANDS, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__)
def cli() -> None:
    """Workspaces that hold no credential, reach only what policy allows, and leave a provable record."""


def main() -> None:
    # A closed standard stream would give its number to the next socket that is opened.
    while (spare := os.open(os.devnull, os.O_RDWR)) <= 2:
        setattr(sys, ("stdin", "stdout", "stderr")[spare], os.fdopen(spare, "w" if spare else "r", closefd=False))
    os.close(spare)
    try:
        # On Windows, click would expand wildcards and variables that are meant for a workspace.
        cli(prog_name="appliance", windows_expand_args=False)
    except ApplianceError as error:
        from appliance.cli.common import say

        say(f"Error: {error}", err=True)
        sys.exit(1)
