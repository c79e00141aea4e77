"""`appliance agent exec`."""

import gc
import sys
from functools import partial
from typing import Any

import click

from appliance.agent import signals
from appliance.cli import agent_options as options
from appliance.cli.agent_options import given
from appliance.cli.common import Name, org_option, read_text
from appliance.errors import ApplianceError


def _names(lists: tuple[str, ...]) -> list[str] | None:
    return " ".join(lists).replace(",", " ").split() if lists else None


def _piped() -> str:
    from appliance.agent.changes import LONGEST_PROMPT

    def give_up() -> None:
        raise ApplianceError("interrupted")

    try:
        signals.catch(give_up)
        return read_text("-", LONGEST_PROMPT)
    finally:
        signals.catch()


def _prompt(words: tuple[str, ...]) -> str:
    prompt = " ".join(word for word in words if word != "-")
    if "-" in words:
        prompt = f"{prompt}\n\n{_piped()}".strip()
    if not prompt.strip():
        raise click.UsageError("give a prompt, or - to read one from standard input")
    if prompt.encode(errors="replace").decode() != prompt:
        raise click.UsageError("the prompt is not UTF-8 text")
    return prompt


@click.command()
@click.argument("words", metavar="PROMPT...", nargs=-1)
@click.option("--auto", is_flag=True, help="Run tools without asking, in the workspace-write sandbox.")
@options.sandbox_option
@click.option("--allow-sandbox-elevation", is_flag=True, help="Run again outside the sandbox what it refuses.")
@click.option("--plan", is_flag=True, help="Offer only the tools that read.")
@options.model_option
@options.provider_option
@click.option("--output-format", type=click.Choice(["text", "stream-json"]), default="text")
@click.option("--json", "as_json", is_flag=True, help="Print one summary.")
@options.continue_option
@options.resume_option
@click.option("--max-turns", type=click.IntRange(1, 1_000_000), metavar="N", help="Model calls. Default: 500.")
@click.option("--max-tool-calls", type=click.IntRange(0), metavar="N")
@click.option("--allowed-tools", multiple=True, metavar="A,B", help="Offer these tools and no others.")
@click.option("--disallowed-tools", multiple=True, metavar="A,B", help="Never offer these.")
@click.option("--append-system-prompt", metavar="TEXT")
@options.folder_option
@click.option(
    "--ws", "hosted_in", type=Name("workspace"), metavar="NAME", is_eager=True, help="Run it on the appliance, there."
)
@org_option
def execute(
    words: tuple[str, ...],
    auto: bool,
    sandbox: str | None,
    allow_sandbox_elevation: bool,
    plan: bool,
    model: str | None,
    provider: str | None,
    output_format: str,
    as_json: bool,
    latest: bool,
    resume: str | None,
    max_turns: int | None,
    max_tool_calls: int | None,
    allowed_tools: tuple[str, ...],
    disallowed_tools: tuple[str, ...],
    append_system_prompt: str | None,
    folder: Any,
    hosted_in: str | None,
    org: str | None,
) -> None:
    """Run one task. Plain, it answers once with no tools. A PROMPT of - reads standard input.

    The exit status is 0 when done, 1 on failure, 2 for wrong usage, 3 if it needed an approval, 75 if the provider
    could not be reached, and 130 when interrupted.
    """
    if latest and resume is not None:
        raise click.UsageError("give --continue or --resume, not both")
    if as_json and output_format != "text":
        raise click.UsageError("give --json or --output-format stream-json, not both")
    if org and not hosted_in:
        raise click.UsageError("--org needs --ws; without it the task would run on this computer")
    if allow_sandbox_elevation and hosted_in:
        raise click.UsageError("with --ws the workspace is the sandbox, and nothing runs outside it")
    # Imports make many objects and no garbage, so the collector is kept from them, at the end too.
    gc.disable()
    signals.catch()
    import asyncio

    from appliance.agent import headless, reports

    gc.freeze()
    gc.enable()
    kind = reports.Summary if as_json else reports.Text if output_format == "text" else reports.Stream
    try:
        prompt = _prompt(words)
    except ApplianceError as error:
        report = kind(False)
        report.cancel() if signals.heard else report.fail(str(error))
        sys.exit(asyncio.run(headless.conclude(report)))
    offers_tools = auto or plan or bool(allowed_tools)
    job = headless.Job(
        prompt,
        thread=given(model=model, model_provider=provider, system_prompt=append_system_prompt),
        turn=given(
            mode="plan" if plan else "agent" if auto else None,
            permission_posture="full_access" if auto else None,
            sandbox_mode=sandbox or ("workspace-write" if auto and not hosted_in else None),
            allowed_tools=_names(allowed_tools),
            disallowed_tools=_names(disallowed_tools),
            max_turns=max_turns,
            max_tool_calls=max_tool_calls,
        ),
        offers_tools=offers_tools,
        saved=offers_tools or output_format == "stream-json" or latest or resume is not None,
        resume=resume,
        latest=latest,
    )
    if hosted_in:
        from appliance.cli.agent_remote import Hosted

        report = kind(True, f"--ws {hosted_in} " + (f"--org {org} " if org else ""))
        sys.exit(asyncio.run(headless.report_on(partial(Hosted(hosted_in, org, folder).run, job), report)))
    run = partial(headless.run_here, job, options.this_computer(folder, sandbox, allow_sandbox_elevation))
    status = asyncio.run(headless.report_on(run, kind(job.saved)))
    gc.freeze()
    sys.exit(status)
