"""Options that the agent's commands share."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from appliance.agent.local import Computer

SANDBOX_MODES = ("read-only", "workspace-write", "danger-full-access", "external-sandbox")

model_option = click.option("--model", metavar="NAME", help="In place of the configured one.")
provider_option = click.option(
    "--provider", metavar="NAME", help="anthropic, openai, ollama, vllm, sglang, or your own."
)
sandbox_option = click.option(
    "--sandbox", type=click.Choice(SANDBOX_MODES, case_sensitive=False), help="What commands may touch."
)
posture_option = click.option(
    "--posture",
    type=click.Choice(["ask", "auto_review", "full_access"], case_sensitive=False),
    help="When to ask. Default: as configured.",
)


def _folder(context: click.Context, parameter: click.Parameter, text: str | None) -> object:
    """With --ws it is a folder there, which only the appliance can check."""
    if context.params.get("hosted_in"):
        return text
    return click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path)(text or ".", parameter, context)


folder_option = click.option(
    "--workspace",
    "-C",
    "folder",
    metavar="DIRECTORY",
    callback=_folder,
    help="The folder to work in. Default: this one.",
)
continue_option = click.option(
    "--continue", "-c", "latest", is_flag=True, help="Go on with this folder's latest thread."
)
resume_option = click.option("--resume", metavar="ID", help="Go on with this thread. The start of its id will do.")


def given(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def this_computer(folder: Path, sandbox: str | None = None, may_elevate: bool = False) -> "Computer":
    from appliance.agent.local import Computer

    return Computer(workspace=folder, overrides=given(sandbox_mode=sandbox), may_elevate=may_elevate)
