"""Running real git on untrusted objects: with no network, no configuration of the host's, and limits."""

import os
import resource
import subprocess
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

from appliance.errors import Unavailable
from appliance.git.protocol import to_bytes

STEP_SECONDS = 1800
MOST_MEMORY = 1 << 30

# Large files are streamed and little is mapped, so that memory does not grow with the size of a push.
_CONFIGURATION = {
    "core.bigFileThreshold": "8m",
    "core.packedGitLimit": "16m",
    "core.packedGitWindowSize": "4m",
    "core.deltaBaseCacheLimit": "32m",
    "core.commitGraph": "false",
    "pack.threads": "1",
    "pack.windowMemory": "32m",
    "pack.deltaCacheSize": "16m",
    "pack.useBitmaps": "false",
    "repack.writeBitmaps": "false",
    "repack.updateServerInfo": "false",
    "fastimport.unpackLimit": "0",
    "protocol.allow": "never",
    "diff.ignoreSubmodules": "none",
}
_ENVIRONMENT = {
    "PATH": "/usr/local/bin:/usr/bin:/bin",
    "LC_ALL": "C",
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_NO_REPLACE_OBJECTS": "1",
    "GIT_FLUSH": "0",
    "GIT_CONFIG_COUNT": str(len(_CONFIGURATION)),
    **{f"GIT_CONFIG_KEY_{number}": key for number, key in enumerate(_CONFIGURATION)},
    **{f"GIT_CONFIG_VALUE_{number}": value for number, value in enumerate(_CONFIGURATION.values())},
}

Input = Iterable[str] | IO[bytes]
"""Lines, or a file."""


class GitFailed(Unavailable):
    def __init__(self, status: int, said: str) -> None:
        super().__init__(said)
        self.exit_status = status


class Job:
    """Blocking work that another thread can cut short."""

    def __init__(self) -> None:
        self._stopped = False
        self._ways_to_stop: list[Callable[[], object]] = []

    def stop(self) -> None:
        self._stopped = True
        for way in list(self._ways_to_stop):
            with suppress(OSError):
                way()

    def check(self) -> None:
        if self._stopped:
            raise Unavailable("it was cut short")

    @contextmanager
    def stoppable_by(self, way: Callable[[], object]) -> Iterator[None]:
        self._ways_to_stop.append(way)
        try:
            self.check()
            yield
        finally:
            self._ways_to_stop.remove(way)


def make_repository(folder: Path, borrowing_from: Path | None = None) -> None:
    for part in ("refs", "objects/pack", "objects/info"):
        (folder / part).mkdir(parents=True, exist_ok=True)
    (folder / "HEAD").write_text("ref: refs/heads/none\n")
    # One that borrows is a quarantine, which no crash leaves a use for.
    (folder / "config").write_text("[core]\n\tbare = true\n" + ("\tfsync = none\n" if borrowing_from else ""))
    if borrowing_from:
        (folder / "objects/info/alternates").write_text(f"{borrowing_from}/objects\n")


def yield_to_daemons(pid: int) -> None:
    with suppress(OSError):
        resource.prlimit(pid, resource.RLIMIT_DATA, (MOST_MEMORY, MOST_MEMORY))
        os.setpriority(os.PRIO_PROCESS, pid, 5)
        Path(f"/proc/{pid}/oom_score_adj").write_text("500")


class Git:
    def __init__(self, folder: Path, job: Job) -> None:
        self.folder = folder
        self.job = job

    def scratch(self) -> IO[bytes]:
        return TemporaryFile(dir=self.folder)

    @contextmanager
    def _started(self, arguments: tuple[str, ...], given: Input, output: IO[bytes] | int) -> Iterator[IO[bytes]]:
        with self.scratch() as written, self.scratch() as errors:
            if not hasattr(given, "fileno"):
                written.writelines(to_bytes(line) + b"\n" for line in given)
            stdin: IO[bytes] = given if hasattr(given, "fileno") else written  # type: ignore[assignment]
            stdin.seek(0)
            os.lseek(stdin.fileno(), 0, os.SEEK_SET)
            environment = _ENVIRONMENT | {"GIT_DIR": str(self.folder)}
            with subprocess.Popen(
                ["git", *arguments], env=environment, stdin=stdin, stdout=output, stderr=errors
            ) as git:
                yield_to_daemons(git.pid)
                timer = threading.Timer(STEP_SECONDS, git.kill)
                timer.daemon = True
                timer.start()
                try:
                    with self.job.stoppable_by(git.kill):
                        yield git.stdout  # type: ignore[misc]
                        git.wait()
                finally:
                    timer.cancel()
                    git.kill()
            if git.returncode:
                errors.seek(0)
                said = errors.read(1000).decode(errors="replace").replace(str(self.folder.parents[1]), "").strip()
                if git.returncode < 0 or "out of memory" in said.lower():
                    limits = f"{STEP_SECONDS // 60} minutes and {MOST_MEMORY >> 20} MB of memory"
                    raise Unavailable(f"git {arguments[0]} was stopped: each step may take {limits}")
                raise GitFailed(git.returncode, said.replace("\n", "; "))

    @contextmanager
    def reading(self, *arguments: str, given: Input = ()) -> Iterator[IO[bytes]]:
        """Its output must be read to the end, unless an exception ends the block."""
        with self._started(arguments, given, subprocess.PIPE) as output:
            yield output

    def run(self, *arguments: str, given: Input = ()) -> bytes:
        with self.reading(*arguments, given=given) as output:
            return output.read()

    def write(self, target: IO[bytes], *arguments: str, given: Input = ()) -> None:
        with self._started(arguments, given, target):
            pass

    def describe(self, names: Iterable[str]) -> Iterator[tuple[str, str, int] | None]:
        """For each name its id, kind and size, or None if there is no such object."""
        with self.reading("cat-file", "--batch-check", "--buffer", given=names) as output:
            for line in output:
                words = line.decode().split()
                yield None if len(words) != 3 else (words[0], words[1], int(words[2]))

    def contents(self, names: Iterable[str], piece: int) -> Iterator[tuple[int, bytes]]:
        """Pieces of each object that exists, with the position of its name."""
        with self.reading("cat-file", "--batch", "--buffer", given=names) as output:
            for position, header in enumerate(output):
                if not header.endswith(b" missing\n"):
                    size = int(header.split()[2])
                    for start in range(0, size, piece):
                        yield position, output.read(min(piece, size - start))
                    output.read(1)
