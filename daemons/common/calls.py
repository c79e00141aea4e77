"""The Twisted end of `appliance.wire.calls`: a socket on which other daemons ask one thing at a time."""

import logging
import socket
from collections.abc import Awaitable, Callable, Mapping
from functools import partial, reduce
from operator import or_
from pathlib import Path
from typing import Any

from twisted.internet.defer import Deferred
from twisted.internet.protocol import Factory

from appliance.errors import ApplianceError, Forbidden, Unavailable
from appliance.wire.calls import Failed
from appliance.wire.codec import Message, decoder_for
from daemons.common.links import MessageProtocol, Reactor
from daemons.common.process import listen, peer_name

log = logging.getLogger(__name__)

Handlers = Mapping[str, Mapping[type[Message], Callable[[Any], Awaitable[Message]]]]
"""By the daemon that may ask, then by verb."""


class _Call(MessageProtocol):
    def __init__(self, handlers: Handlers, decoder: Any) -> None:
        self._handlers = handlers
        self.decoder = decoder

    def connectionMade(self) -> None:
        self._peer = peer_name(self.transport.getHandle()) or ""
        if self._peer not in self._handlers:
            self.transport.abortConnection()

    def receive(self, message: Message) -> None:
        Deferred.fromCoroutine(self._answer(message)).addCallback(self.send)

    async def _answer(self, verb: Message) -> Message:
        try:
            if type(verb) not in self._handlers[self._peer]:
                raise Forbidden(f"{self._peer} may not ask for {type(verb).__name__}")
            return await self._handlers[self._peer][type(verb)](verb)
        except ApplianceError as error:
            return Failed(error.status, str(error))
        except Exception:
            log.exception("%s failed", type(verb).__name__)
            return Failed(Unavailable.status, "a daemon failed unexpectedly; its log has the details")


def serve_calls(reactor: Reactor, path: Path, handlers: Handlers) -> None:
    decoder = decoder_for(reduce(or_, {verb for verbs in handlers.values() for verb in verbs}))
    with listen(path, 0o666) as listener:
        listener.setblocking(False)
        factory = Factory.forProtocol(partial(_Call, handlers, decoder))
        reactor.adoptStreamPort(listener.fileno(), socket.AF_UNIX, factory)
