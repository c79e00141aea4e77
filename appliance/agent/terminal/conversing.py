"""A conversation from its start to its end."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from appliance.agent.headless import thread_to_resume
from appliance.agent.local import Computer, open_runtime
from appliance.agent.providers import endpoints
from appliance.agent.stopping import on_signals
from appliance.agent.terminal.commands import COMMANDS, obey
from appliance.agent.terminal.screen import Screen
from appliance.agent.terminal.session import Session
from appliance.errors import ApplianceError, Invalid

_FIRST_RUN = """

The agent needs a model to talk to. Any one of these will do:
  appliance agent config                asks for a provider and its key, and saves them
  appliance agent --provider ollama     uses a server on this computer; so do vllm and sglang"""


async def converse(computer: Computer, changes: Mapping[str, Any], latest: bool, resume: str | None) -> None:
    async with open_runtime(computer, "tui") as runtime:
        screen, tasks = Screen({name: about for name, (_, about, _) in COMMANDS.items()}), asyncio.TaskGroup()
        session = Session(runtime, computer, screen, tasks)
        if latest or resume is not None:
            session.thread = thread_to_resume(runtime, computer, resume)
        session.change(changes)
        _require_model(session)
        on_signals(screen.leave, ("SIGTERM", "SIGHUP"))
        session.tell("appliance agent", "bold blue")
        async with tasks:
            listening = tasks.create_task(_listen(session))
            # Either means that the terminal has gone.
            with suppress(EOFError, OSError):
                await screen.app.run_async(set_exception_handler=False)
            listening.cancel()
            await runtime.close()
        if session.thread.id:
            session.tell(f"To go on: appliance agent --resume {session.thread.id}")
        with suppress(OSError):
            screen.flush()


def _require_model(session: Session) -> None:
    computer, thread = session.computer, session.thread
    choice = endpoints.choose(computer.config(), computer.home, thread.model_provider, thread.model)
    try:
        endpoints.require_usable(choice)
    except ApplianceError as error:
        raise Invalid(f"{error}{'' if choice.key else _FIRST_RUN}") from None


async def _listen(session: Session) -> None:
    work = session.enter()
    while True:
        try:
            await work
        except ApplianceError as error:
            session.tell(f"Error: {session.computer.secrets.masked(str(error))}", "red")
        work = obey(session, await session.screen.said.get())
