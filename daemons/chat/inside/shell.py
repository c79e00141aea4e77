"""One shell in the workspace for a whole turn. Starting a process there takes longer than a tool call should."""

import asyncio
import os
import secrets
from collections.abc import Callable
from contextlib import ExitStack, suppress
from io import FileIO
from pathlib import Path

from appliance.errors import Conflict, Forbidden, Invalid, NotFound, Unavailable
from appliance.text import inert
from appliance.wire import hostd

BUSYBOX = "/.appliance/busybox"
ANSWER_SECONDS = 30
_SCRIPT = Path(__file__).with_name("inside.sh").read_text()
_LEAVE_SECONDS = 2
_READ_BYTES = 1 << 16
_UNPACED_BYTES = 40 << 20
"""Beyond this, a command's output is read slowly enough to cost the host little."""
_ERRORS = {64: Invalid, 66: NotFound, 77: Forbidden}

Sink = Callable[[bytes], object]


class Lost(Unavailable):
    """The shell has gone, or does not answer."""


def quoted(word: str) -> str:
    if "\0" in word:
        raise Invalid("a name or a command cannot hold a NUL character")
    return "'" + word.replace("'", "'\\''").replace("\n", "'\"$nl\"'") + "'"


def _launch(request: hostd.Exec) -> tuple[ExitStack, list[FileIO]]:
    """What this opens is also closed by its collection, in case nobody waits for it any more."""
    with ExitStack() as opened:
        channel = opened.enter_context(hostd.HOSTD.connect(hostd.Done | hostd.Exited, timeout=60))
        streams: list[int] = []
        reply = hostd.HOSTD.request(channel, request, received=streams)
        if isinstance(reply, hostd.Exited):
            raise Conflict(f"the workspace cannot start the agent's shell: {inert(reply.problem)}")
        files = [FileIO(stream, mode) for stream, mode in zip(streams, "wrr", strict=True)]
        return opened.pop_all(), files


class _Session:
    def __init__(self, opened: ExitStack) -> None:
        self._opened, self._secret = opened, secrets.token_hex(16)
        self._outputs = asyncio.StreamReader(_READ_BYTES), asyncio.StreamReader(_READ_BYTES)

    async def begin(self, stdin: FileIO, *outputs: FileIO) -> None:
        loop = asyncio.get_running_loop()
        for reader, pipe in zip(self._outputs, outputs, strict=True):
            protocol = asyncio.StreamReaderProtocol(reader)
            transport, _ = await loop.connect_read_pipe(lambda protocol=protocol: protocol, pipe)  # type: ignore[misc]
            self._opened.callback(transport.close)
        self._input, _ = await loop.connect_write_pipe(asyncio.Protocol, stdin)
        self._input.write(f"{self._secret}\n".encode())

    async def request(self, line: bytes, given: bytes, sinks: tuple[Sink, Sink]) -> int:
        self._input.write(b"%s %s\n%s" % (self._secret.encode(), line, given))
        errors = asyncio.create_task(self._pass_on(self._outputs[1], sinks[1]))
        try:
            status = await self._pass_on(self._outputs[0], sinks[0])
            await errors
        finally:
            errors.cancel()
            await asyncio.gather(errors, return_exceptions=True)
        return status

    async def _pass_on(self, reader: asyncio.StreamReader, sink: Sink) -> int:
        mark, held, total = b"\0" + self._secret.encode(), b"", 0
        while data := await reader.read(_READ_BYTES):
            held += data
            before, found, after = held.partition(mark)
            ended = found and len(after) >= 3 and after[:3].isdigit()
            cut = len(before) if ended else held.find(b"\0", -len(mark) - 2)
            whole, held = (held, b"") if cut < 0 else (held[:cut], held[cut:])
            if whole:
                sink(whole)
            if ended:
                return int(after[:3])
            if (total := total + len(data)) > _UNPACED_BYTES:
                await asyncio.sleep(0.002)
        raise Lost("the agent's shell in the workspace was ended")

    async def close(self) -> None:
        """The shell ends all that it has started once its input ends."""

        async def exhaust(reader: asyncio.StreamReader) -> None:
            while await reader.read(_READ_BYTES):
                pass

        with self._opened, suppress(TimeoutError):
            if not self._input.is_closing():
                self._input.abort()
            await asyncio.wait_for(asyncio.gather(*map(exhaust, self._outputs)), _LEAVE_SECONDS)


class Shell:
    def __init__(self, workspace_id: str, actor: str) -> None:
        # As an argument, the script's words would match a command's `pkill -f`.
        command = ["/.appliance/init", "--", BUSYBOX, "sh", "-c", 'eval "$APPLIANCE_SCRIPT"']
        self._exec = hostd.Exec(workspace_id, actor, command, {"APPLIANCE_SCRIPT": _SCRIPT})
        self._session: _Session | None = None
        self._lock = asyncio.Lock()

    async def stream(self, words: list[str], sinks: tuple[Sink, Sink], seconds: float, given: bytes = b"") -> int:
        """Call a function of the script. A request that does not end well takes its shell with it."""
        try:
            line = os.fsencode(" ".join(map(quoted, words)))
        except UnicodeError:
            raise Invalid("a name or a command is not valid Unicode") from None
        async with self._lock:
            if not self._session:
                opened, pipes = await asyncio.to_thread(_launch, self._exec)
                session = _Session(opened)
                await session.begin(*pipes)
                self._session = session
            try:
                async with asyncio.timeout(seconds):
                    return await self._session.request(line, given, sinks)
            except BaseException:
                await self.aclose()
                raise

    async def ask(self, doing: str, *words: str, given: bytes = b"", most: int = 1 << 16) -> bytes:
        """The function's output. A failure reads "cannot DOING: why"."""
        output, said = bytearray(), bytearray()

        def keep(data: bytes) -> None:
            output.extend(data)
            if len(output) > most:
                raise Invalid(f"cannot {doing}: it is larger than {most:,} bytes")

        def hear(data: bytes) -> None:
            said.extend(data[: 1000 - len(said)])

        try:
            status = await self.stream(list(words), (keep, hear), ANSWER_SECONDS, given)
        except TimeoutError:
            raise Lost(f"cannot {doing}: the workspace did not answer in {ANSWER_SECONDS} s") from None
        if status or (said and not output):
            why = inert(" ".join(said.decode(errors="replace").split())) or f"status {status}"
            raise _ERRORS.get(status, Unavailable if status else Invalid)(f"cannot {doing}: {why}")
        return bytes(output)

    async def aclose(self) -> None:
        session, self._session = self._session, None
        if session:
            await session.close()
