"""Running commands and waiting, with failures that say what happened."""

import shlex
import subprocess
import time


class LabError(Exception):
    pass


class CommandFailed(LabError, subprocess.CalledProcessError):
    def __str__(self):
        return f"exit status {self.returncode} from: {self.cmd}\n{self.stdout[-6000:]}{self.stderr[-6000:]}"


def call(*command, **options):
    """Run a command of this machine and return its output."""
    words = [str(word) for word in command]
    done = subprocess.run(words, input=options.pop("input", ""), capture_output=True, text=True, **options)
    if done.returncode:
        raise CommandFailed(done.returncode, shlex.join(words), done.stdout, done.stderr)
    return done.stdout


def wait_for(condition, what, seconds=30, interval=0.02):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise LabError(f"waited {seconds} s for {what}")
        time.sleep(interval)
    return value
