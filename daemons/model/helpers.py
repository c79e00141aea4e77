"""The proxy's end of a helper process, which runs only while it is needed."""

import socket
import subprocess
import sys
from pathlib import Path
from typing import Any, TypeVar

from twisted.internet.defer import Deferred, DeferredLock

from appliance.providers.refusal import Refused
from appliance.wire.codec import Channel, decoder_for
from daemons.common.links import Reactor
from daemons.common.offloading import in_thread
from daemons.model import helper

JOB_SECONDS = 60
_RESULTS = decoder_for(helper.Result)

T = TypeVar("T")


class Helper:
    def __init__(self, reactor: Reactor, idle_seconds: float) -> None:
        self._reactor = reactor
        self._idle_seconds = idle_seconds
        self._turn = DeferredLock()
        self._running: tuple[subprocess.Popen[bytes], Channel] | None = None
        self._used = 0.0

    async def ask(self, job: helper.Job) -> helper.Result:
        await self._turn.acquire()
        answered: Deferred[Any] = Deferred()
        # A caller that gives up does not end its turn: the process is still at work.
        in_thread(self._reactor, self._ask, job).addBoth(self._end_turn).chainDeferred(answered)
        result: helper.Result = await answered
        return result

    def _end_turn(self, result: T) -> T:
        self._used = self._reactor.seconds()
        self._turn.release()
        return result

    def _ask(self, job: helper.Job) -> helper.Result:
        try:
            if self._running and self._running[0].poll() is not None:
                self.stop()
            self._running = self._running or self._start()
            self._running[1].send(job)
            result: helper.Result = self._running[1].receive()
        except OSError as error:
            self.stop()
            raise Refused(503, f"the model proxy's helper failed: {error}", "proxy failure", 1) from error
        return result

    @staticmethod
    def _start() -> tuple[subprocess.Popen[bytes], Channel]:
        ours, theirs = socket.socketpair()
        ours.settimeout(JOB_SECONDS)
        with theirs:
            command = [sys.executable, "-E", "-s", "-m", helper.__name__]
            return subprocess.Popen(command, stdin=theirs.fileno(), cwd=Path(__file__).parents[2]), Channel(
                ours, _RESULTS
            )

    def tick(self) -> None:
        if self._running and not self._turn.locked and self._reactor.seconds() - self._used > self._idle_seconds:
            self._turn.run(in_thread, self._reactor, self.stop)

    def stop(self) -> None:
        if self._running:
            (process, channel), self._running = self._running, None
            channel.connection.close()
            process.kill()
            process.wait()
