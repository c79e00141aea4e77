"""`appliance agent trust`."""

from pathlib import Path

import click

from appliance.cli.common import confirm, say
from appliance.text import inert, inert_source


@click.command()
@click.argument("folder", default=".", type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path))
@click.option("--yes", is_flag=True, help="Trust them without asking.")
@click.option("--revoke", is_flag=True, help="Stop trusting them.")
def trust(folder: Path, yes: bool, revoke: bool) -> None:
    """Show a project's hooks, and let them run until their file changes."""
    from appliance.agent.config import home
    from appliance.agent.permissions import trust as trusting

    if revoke:
        trusting.revoke(home(), folder)
        say(f"The hooks of {folder} are not trusted.")
        return
    found = trusting.ProjectHooks.of(folder)
    if not (hooks := found.hooks()):
        say(f"{folder / trusting.FILE} has no hooks, so there is nothing to trust.")
        return
    for hook in hooks:
        click.echo(f"On {hook.event}" + (f" ({inert(hook.name)}):" if hook.name else ":"))
        for line in inert_source(hook.command).splitlines():
            click.echo(f"    {line}")
    if not found.is_trusted(home()):
        confirm(f"Let the agent run these in {inert(folder)}?", yes)
        found.trust(home())
    say(f"They are trusted until {trusting.FILE} changes.")
