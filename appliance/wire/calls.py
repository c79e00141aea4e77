"""Asking a daemon to do one thing, over a connection that carries nothing else. The caller blocks."""

import time
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from appliance.errors import Unavailable, error_for
from appliance.wire.codec import Channel, Message, decoder_for

RESTART_SECONDS = 3
"""How long a caller waits for a daemon that is being restarted."""

R = TypeVar("R", bound=Message)


class Done(Message):
    changed: bool = True


class Failed(Message):
    status: int
    message: str


@cache
def _replies(expected: Any) -> Any:
    return decoder_for(expected | Failed)


class Daemon(NamedTuple):
    name: str
    socket: Path

    def _unreachable(self, error: OSError) -> Unavailable:
        return Unavailable(f"{self.name} is not answering ({error}); see `appliance status`")

    def connect(self, replies: Any, timeout: float | None, patience: float = RESTART_SECONDS) -> Channel:
        deadline = time.monotonic() + patience
        while True:
            try:
                return Channel.connect(self.socket, _replies(replies), timeout)
            except OSError as error:
                if time.monotonic() >= deadline or isinstance(error, PermissionError):
                    raise self._unreachable(error) from error
                time.sleep(0.05)

    def request(
        self, channel: Channel, verb: Message, sent: Sequence[int] = (), received: list[int] | None = None
    ) -> Any:
        """Descriptors may travel in both directions."""
        try:
            channel.send(verb, sent)
            reply = channel.receive(received)
        except OSError as error:
            raise self._unreachable(error) from error
        if isinstance(reply, Failed):
            raise error_for(reply.status, reply.message)
        return reply

    def ask(
        self,
        verb: Message,
        expected: type[R],
        timeout: float = 120,
        patience: float = RESTART_SECONDS,
        descriptors: Sequence[int] = (),
    ) -> R:
        with self.connect(expected, timeout, patience) as channel:
            reply: R = self.request(channel, verb, descriptors)
            return reply
