"""`appliance run`."""

import os
import shutil
import signal
import subprocess
import sys
from typing import NoReturn

import click

from appliance.cli.common import say
from appliance.enrol import environment, minding
from appliance.enrol.home import Home
from appliance.errors import Forbidden, Unavailable
from appliance.wire.computer import Profile

NOT_FOUND, NOT_RUNNABLE = 127, 126


def _become(command: list[str], variables: dict[str, str]) -> NoReturn:
    if sys.platform == "win32":
        # Ctrl-C reaches the command itself, which decides whether to end.
        for interruption in (signal.SIGINT, signal.SIGBREAK):
            signal.signal(interruption, lambda *_: None)
        # Unlike Windows, `which` also finds the .cmd files that npm installs.
        program = shutil.which(command[0], path=variables.get("PATH")) or command[0]
        os._exit(_signed(subprocess.call([program, *command[1:]], env=variables)))
    for ignored in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored, signal.SIG_DFL)
    os.execvpe(command[0], command, variables)


def _signed(status: int) -> int:
    return status - (1 << 32) if status >> 31 else status


@click.command(context_settings={"allow_interspersed_args": False})
@click.argument("command", nargs=-1, type=click.UNPROCESSED)
def run(command: tuple[str, ...]) -> None:
    """Run COMMAND, or with none your shell, in the governed environment.

    Its git, gh and model calls go through the appliance. Its other traffic is reported, and nothing is blocked.
    """
    home, outer = Home(), dict(os.environ)
    enrolment = home.enrolment()
    # Windows would otherwise run a git.exe that a cloned repository holds.
    os.environ["NODEFAULTCURRENTDIRECTORYINEXEPATH"] = "1"
    try:
        running, standing = minding.ensure(home)
        environment.keep_systems_git_settings(home)
    except OSError as error:
        raise Unavailable(f"cannot write to {home.folder}: {error.strerror}") from None
    profile = home.read(Profile)
    if standing.refused:
        raise Forbidden(standing.trouble)
    if profile is None:
        raise Unavailable(f"this computer has not yet connected: {standing.trouble}")
    if standing.trouble:
        say(f"appliance: {standing.trouble}. git and models work again once it answers.", err=True)
    words = list(command) or [os.environ.get("COMSPEC" if os.name == "nt" else "SHELL") or "sh"]
    try:
        _become(words, environment.governed(outer, home, enrolment, running, profile))
    except (OSError, ValueError) as error:
        say(f"Error: cannot run {words[0]!r}: {getattr(error, 'strerror', error)}", err=True)
        sys.exit(NOT_FOUND if isinstance(error, FileNotFoundError) else NOT_RUNNABLE)
