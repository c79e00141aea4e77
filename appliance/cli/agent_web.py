"""`appliance agent web`."""

import os
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click

from appliance.cli import agent_options as options
from appliance.cli.common import say
from appliance.errors import ApplianceError

if TYPE_CHECKING:
    from appliance.agent.local import Computer
    from appliance.agent.web.page import Setup


@click.command()
@click.option("--port", type=click.IntRange(0, 65535), default=0, help="Default: a free one.")
@click.option("--no-open", is_flag=True, help="Only print the link.")
@options.sandbox_option
@options.folder_option
def web(port: int, no_open: bool, sandbox: str | None, folder: Path) -> None:
    """Converse in a browser on this computer."""
    from appliance.agent.stopping import run_server

    # Without a desktop, the browser would be one that takes over the terminal.
    desktop = sys.platform != "linux" or "DISPLAY" in os.environ or "WAYLAND_DISPLAY" in os.environ
    run_server(_serve(options.this_computer(folder, sandbox), port, desktop and not no_open))


async def _serve(computer: "Computer", port: int, opening: bool) -> None:
    import asyncio

    from appliance.agent.api import serving
    from appliance.agent.api.app import application
    from appliance.agent.local import open_runtime
    from appliance.agent.readiness import sandbox_in_words
    from appliance.agent.web import views
    from appliance.agent.web.door import Door

    with serving.listen("127.0.0.1", port) as listener:
        address, signpost = serving.address_of(listener), computer.home / "keys" / f"launch-{os.getpid()}.html"
        async with open_runtime(computer, "web") as runtime:
            sandbox = await sandbox_in_words(computer)
            door = Door(partial(_setup, computer, sandbox), on_entry=partial(signpost.unlink, missing_ok=True))
            computer.secrets.add([door.cookie])
            for problem in door.setup("").warnings:
                say(f"Warning: {problem}", err=True)
            say(f"Open this link, which works once and for ten minutes: {(link := address + door.new_link())}")
            if sys.stdin.isatty():
                say("Enter makes a new link, and Ctrl-C stops the agent.")
                loop = asyncio.get_running_loop()
                _on_enter(partial(loop.call_soon_threadsafe, lambda: say(address + door.new_link())))
            try:
                if opening:
                    _open(link, signpost)
                await serving.serve(application(views.ROUTES), runtime, listener, door.admit)
            finally:
                signpost.unlink(missing_ok=True)


def _setup(computer: "Computer", sandbox: str, base: str) -> "Setup":
    from appliance.agent.providers import endpoints
    from appliance.agent.web.page import Setup

    setup = Setup(base=base, place=computer.workspace.name or str(computer.workspace))
    setup.facts = [str(computer.workspace), f"Sandbox: {sandbox}"]
    try:
        config = computer.config()
        choice, setup.providers = endpoints.choose(config, computer.home), endpoints.names(config)
        setup.posture, setup.provider, setup.model = config.permission_posture, choice.name, choice.model
        setup.models = [model for name in setup.providers if (model := endpoints.endpoint_of(name, config).model)]
        endpoints.require_usable(choice)
    except ApplianceError as error:
        setup.warnings = [computer.secrets.masked(str(error))]
    return setup


def _open(link: str, signpost: Path) -> None:
    """Other users can read a browser's arguments, so it is given a private file that leads to the link."""
    import webbrowser

    with suppress(OSError):  # The link has been printed.
        signpost.parent.mkdir(0o700, parents=True, exist_ok=True)
        with open(signpost, "w", opener=partial(os.open, mode=0o600)) as file:
            file.write(f'<!doctype html><meta http-equiv="refresh" content="0;url={link}">')
        threading.Thread(target=webbrowser.open, args=[signpost.as_uri()], daemon=True).start()


def _on_enter(act: Callable[[], object]) -> None:
    def listen() -> None:
        with suppress(OSError, RuntimeError):
            while os.read(0, 1024):
                act()

    if sys.platform != "win32":
        # Reading the terminal would stop a background job.
        signal.signal(signal.SIGTTIN, signal.SIG_IGN)
    threading.Thread(target=listen, daemon=True).start()
