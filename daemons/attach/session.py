"""A channel that runs a shell, a command, or the sftp server in the workspace."""

import os
import signal
import termios
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import paramiko
from paramiko.common import MSG_CHANNEL_DATA, MSG_CHANNEL_REQUEST

from appliance import paths
from appliance.audit.events import Outcome
from appliance.errors import ApplianceError
from appliance.wire import codec, hostd
from daemons.attach import command_lines
from daemons.attach.channel import Channel
from daemons.attach.transfers import watcher_for

MOST_ENVIRONMENT_BYTES = 1 << 16
FAILED = 255
_MOST_CELLS = 10_000
_REFUSED = {"auth-agent-req@openssh.com": "agent", "x11-req": "x11"}


def no_way_around(kind: str) -> str:
    return f"{kind} forwarding is refused: it would be a way around the brokers and the egress proxy"


class _Started(NamedTuple):
    hostd: codec.Channel
    reply: hostd.Done | hostd.Exited
    streams: list[int]


def _execute(request: hostd.Exec) -> _Started:
    streams: list[int] = []
    channel = hostd.HOSTD.connect(hostd.Done | hostd.Exited, timeout=60)
    try:
        return _Started(channel, hostd.HOSTD.request(channel, request, received=streams), streams)
    except BaseException:
        channel.connection.close()
        raise


def _size(message: paramiko.Message) -> tuple[int, int]:
    columns, rows = message.get_int(), message.get_int()
    return min(rows, _MOST_CELLS) or 24, min(columns, _MOST_CELLS) or 80


class Session(Channel):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._env: dict[str, str] = {}
        self._env_bytes = 0
        self._size: tuple[int, int] | None = None
        self._terminal: int | None = None
        """Held while the command runs, which may close its own end without asking to be hung up on."""
        self._kind = ""
        self._hostd: codec.Channel | None = None
        self._early_signals: set[int] = set()
        self._output_unwanted = False

    def request(self, kind: str, message: paramiko.Message) -> bool:
        match kind:
            case "env" if not self._kind:
                return self._set(message.get_string(), message.get_string())
            case "pty-req" if not self._kind:
                self._set(b"TERM", message.get_string() or b"xterm")
                self._size = _size(message)
            case "window-change" if self._size:
                self._size = _size(message)
                self._resize()
            case "signal" if number := signal.Signals.__members__.get(f"SIG{message.get_string().decode('latin-1')}"):
                self._signal(number.value)
            case "eow@openssh.com":
                self._output_unwanted = True
                self._drop_unwanted_output()
            case "shell" if not self._kind:
                self._run("shell", None)
            case "exec" if not self._kind:
                line = message.get_string().decode(errors="surrogateescape")
                self._run(command_lines.kind_of(line), line)
            case "subsystem" if not self._kind and message.get_string() == b"sftp":
                self._run("sftp", None)
            case _:
                if kind in _REFUSED:
                    self._visit.refuse(_REFUSED[kind], no_way_around(_REFUSED[kind]))
                return False
        return True

    def _set(self, name: bytes, value: bytes) -> bool:
        self._env_bytes += len(name) + len(value) + 2
        if not name or b"=" in name or b"\0" in name + value or self._env_bytes > MOST_ENVIRONMENT_BYTES:
            return False
        try:
            self._env[name.decode()] = value.decode()
        except UnicodeDecodeError:
            return False
        return True

    def _run(self, kind: str, line: str | None) -> None:
        """The request succeeds before anything runs. A failure then has a message, where a refusal would have none."""
        self._kind = kind
        self._loop.soon(partial(self._start, line))

    def _start(self, line: str | None) -> None:
        visit = self._visit
        if not self.open:
            return
        if problem := self._forbidden() or command_lines.problem_with(line or ""):
            visit.refuse(self._kind, problem)
            self._fail("deny", problem)
            return
        if line is None:
            command = [f"{paths.SSH_TOOLS_INSIDE}/sftp-server"] if self._kind == "sftp" else []
        else:
            command = [command_lines.with_our_scp(line)]
        env = {"SSH_CLIENT": f"{visit.address} 0 22", "SSH_CONNECTION": f"{visit.address} 0 127.0.0.1 22"} | self._env
        request = hostd.Exec(
            visit.workspace_id, visit.actor, command, env, self._size, line is not None, spare_background=True
        )
        self._watcher = watcher_for(self._kind, partial(visit.moved, self.number))
        if self._watcher:
            self._watcher.inbound(bytes(self._input))
        shown = None if line is None else command_lines.masked(line)
        self._begin(partial(_execute, request), self._started, kind=self._kind, command=shown)

    def _forbidden(self) -> str | None:
        admission = self._visit.admission
        if self._kind in command_lines.TRANSFERS and not admission.file_transfer:
            return (
                f"{self._kind} is refused: file transfer is off for {admission.workspace}; see `appliance policy show`"
            )
        return None

    def revise(self) -> None:
        if problem := self._forbidden():
            self._fail("deny", problem)

    def _started(self, result: _Started | ApplianceError) -> None:
        if isinstance(result, ApplianceError):
            self._fail("error", str(result))
        elif isinstance(result.reply, hostd.Exited):
            result.hostd.connection.close()
            self._fail("error", result.reply.problem, result.reply.status)
        elif not self.open:
            result.hostd.connection.close()
            for descriptor in result.streams:
                os.close(descriptor)
        else:
            self._hostd, streams = result.hostd, result.streams
            self._loop.watch(self._hostd.connection.fileno(), self._exited)
            for number in self._early_signals:
                self._signal(number)
            if self._size:
                (self._terminal,) = streams
                streams = [os.dup(self._terminal), os.dup(self._terminal)]
            self._bridge(*streams)
            self._resize()
            self._drop_unwanted_output()

    def _resize(self) -> None:
        if self._size and self._terminal is not None:
            with suppress(termios.error):
                termios.tcsetwinsize(self._terminal, self._size)

    def _release_terminal(self) -> None:
        if self._terminal is not None:
            os.close(self._terminal)
            self._terminal = None

    def _signal(self, number: int) -> None:
        if self._hostd:
            with suppress(OSError):
                self._hostd.send(hostd.Signal(number))
        else:
            self._early_signals.add(number)

    def _drop_unwanted_output(self) -> None:
        for descriptor, start in list(self._sources.items()):
            if self._output_unwanted and start[0] == MSG_CHANNEL_DATA:
                self._release_terminal()
                self._close_source(descriptor)

    def _exited(self) -> None:
        assert self._hostd
        # The streams do not pass through hostd, so a shell outlives its restart.
        with suppress(OSError):
            self._report(self._hostd.receive().status)
        self._leave_hostd()
        if self._status is not None and self._size:
            # As with sshd, what is left in the background holds open a command's pipes, but not its terminal.
            self._last_reads = True
            self.resume()
        self._settle()

    def _report(self, status: int) -> None:
        self._status = status
        self.send(MSG_CHANNEL_REQUEST, "exit-status", False, status)

    def _settle(self) -> None:
        if self._sources or self._hostd:
            return
        if self._status is None:
            self._fail("error", "hostd restarted while the command ran, so its exit status is not known")
        self.close()

    def _output_ended(self) -> None:
        if self._hostd or self._status is not None:
            super()._output_ended()
        else:
            self._settle()

    def _fail(self, outcome: Outcome, problem: str, status: int = FAILED) -> None:
        if self.open:
            self._say(problem)
            self._report(status)
            self.close(outcome, problem)

    def _leave_hostd(self) -> None:
        """It hangs up on a command whose caller has gone."""
        if self._hostd:
            self._loop.release(self._hostd.connection.detach())
            self._hostd = None

    def close(self, outcome: Outcome = "ok", reason: str = "") -> None:
        self._leave_hostd()
        self._release_terminal()
        super().close(outcome, reason)
