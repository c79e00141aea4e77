"""Starts a warden, gives it a plan, and collects what its command prints."""

import asyncio
import marshal
import os
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, cast

from appliance.agent.executor import Command, Finished
from appliance.agent.sandbox.output import Output
from appliance.agent.sandbox.warden.main import STARTED
from appliance.errors import Unavailable

PYTHON = os.path.realpath(sys.executable)
FOLDER = str(Path(__file__).resolve().parent)
WARDEN = [PYTHON, "-ISXutf8", "-c", f"import sys; sys.path.append({FOLDER!a}); from warden.main import main; main()"]
PROBE_SECONDS = 20
_ENDING_SECONDS, _DRAINING_SECONDS = 5, 0.5


class NotStarted(Unavailable):
    """Nothing of the command ran."""


class Launch(asyncio.SubprocessProtocol):
    def __init__(self) -> None:
        self._exited, self._drained = asyncio.Event(), asyncio.Event()
        self._streams = {1: Output(), 2: Output()}
        self._open = {1, 2}
        self._started = False
        self._on_output: Callable[[str], None] | None = None

    @classmethod
    async def start(cls, wrapper: list[str], env: Mapping[str, str], descriptors: list[int]) -> "Launch":
        try:
            _, launch = await asyncio.get_running_loop().subprocess_exec(
                cls, *wrapper, *WARDEN, env=env, cwd=Path(FOLDER).anchor, start_new_session=True, pass_fds=descriptors
            )
        except OSError as error:
            raise NotStarted(f"cannot start {error.filename or 'a process'}: {error.strerror}") from None
        return launch

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._process = cast(asyncio.SubprocessTransport, transport)
        self._lifeline = cast(asyncio.WriteTransport, self._process.get_pipe_transport(0))

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        if fd == 1 and not self._started and data.startswith(STARTED):
            self._started, data = True, data[1:]
            for stream in self._streams.values():
                stream.on_output = self._on_output
        if data:
            self._streams[fd].feed(data)

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        if fd in self._open:
            self._open.remove(fd)
            self._streams[fd].feed(b"")
        if not self._open:
            self._drained.set()

    def process_exited(self) -> None:
        self._exited.set()

    async def run(self, plan: dict[str, Any], command: Command) -> Finished:
        self._on_output, self._streams[1].kept = command.on_output, command.kept
        try:
            content = marshal.dumps(plan)
            self._lifeline.write(b"%d\n%b" % (len(content), content))
            in_time = await _within(command.seconds, self._exited)
        finally:
            await asyncio.shield(self._end())
        stdout, stderr = map(str, self._streams.values())
        if in_time and not self._started:
            raise NotStarted(stderr.strip().rpartition("\n")[2] or "the command could not be started")
        status = self._process.get_returncode()
        return Finished(status if in_time and status is not None else 124, stdout, stderr, timed_out=not in_time)

    async def _end(self) -> None:
        if not self._lifeline.is_closing():
            self._lifeline.abort()
        await _within(_ENDING_SECONDS, self._exited)
        await _within(_DRAINING_SECONDS, self._drained)
        self._process.close()


async def _within(seconds: float, event: asyncio.Event) -> bool:
    try:
        async with asyncio.timeout(seconds):
            return await event.wait()
    except TimeoutError:
        return False
