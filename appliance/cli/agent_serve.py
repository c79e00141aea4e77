"""`appliance agent serve`."""

from pathlib import Path

import click

from appliance.cli import agent_options as options


@click.command()
@click.option("--acp", is_flag=True, help="The Agent Client Protocol, for editors such as Zed.")
@click.option("--mcp", is_flag=True, help="The agent's tools, for another MCP client.")
@options.posture_option
@click.option("--plan", is_flag=True, help="Start in plan mode, which only reads.")
@options.model_option
@options.provider_option
@options.sandbox_option
@options.folder_option
def serve(
    acp: bool,
    mcp: bool,
    posture: str | None,
    plan: bool,
    model: str | None,
    provider: str | None,
    sandbox: str | None,
    folder: Path,
) -> None:
    """Serve an editor or an MCP client on standard input and output."""
    from appliance.agent.local import open_runtime
    from appliance.agent.stopping import run_server, until_stopped

    if acp == mcp:
        raise click.UsageError("give either --acp or --mcp")
    computer = options.this_computer(folder, sandbox)
    settings = options.given(
        permission_posture=posture, mode="plan" if plan else None, model=model, model_provider=provider
    )

    async def run() -> None:
        async with open_runtime(computer, "serve" if acp else "mcp-server") as runtime:
            if acp:
                from appliance.agent.clients import editors

                await until_stopped(editors.serve(runtime, computer, settings))
            else:
                from appliance.agent.clients import tool_server

                await until_stopped(tool_server.serve(runtime, settings))

    run_server(run())
