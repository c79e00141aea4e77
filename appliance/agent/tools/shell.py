"""The tool that runs commands."""

from typing import Annotated

from msgspec import Meta

from appliance.agent.executor import Command, Executor
from appliance.agent.tools.base import Action, Conditions, Result
from appliance.agent.tools.inputs import Input, tool
from appliance.errors import Invalid

LONGEST_COMMAND = 120_000


class Bash(Input):
    """Run a shell command in the workspace's root. It has no input and no terminal. Nothing carries over to the next
    command but files: background processes end when it does. Put temporary files in $TMPDIR."""

    command: str
    timeout_secs: Annotated[float, Meta(gt=0, le=3600)] = 120


@tool("bash", "shell", Bash, "exec_shell", "shell")
async def bash(given: Bash, executor: Executor) -> Action:
    if not given.command.strip() or "\0" in given.command:
        raise Invalid("the command is empty or holds a NUL character")
    if len(given.command.encode(errors="replace")) > LONGEST_COMMAND:
        raise Invalid("the command is longer than 120 kB; write a script and run that")

    async def perform(under: Conditions) -> Result:
        command = Command(given.command, under.confinement, given.timeout_secs, under.env, on_output=under.on_output)
        finished = await executor.run(command)
        parts = [stream.removesuffix("\n") for stream in (finished.stdout, finished.stderr) if stream]
        if finished.timed_out:
            parts.append(f"[timed out after {given.timeout_secs:g} s]")
        elif finished.status:
            parts.append(f"[exit status {finished.status}]")
        failed = finished.timed_out or finished.status != 0
        return Result("\n".join(parts) or "(no output)", failed, finished.status, finished.timed_out, finished.denied)

    return Action(given.command, perform, command=given.command)
