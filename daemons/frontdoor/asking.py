"""Asking hostd or control one thing, without blocking. Descriptors may come with the answer."""

import os
from collections.abc import Callable
from functools import cache
from typing import Any

from twisted.internet.defer import Deferred
from twisted.internet.endpoints import UNIXClientEndpoint, connectProtocol
from twisted.internet.error import ConnectError
from twisted.internet.interfaces import IFileDescriptorReceiver
from twisted.internet.task import deferLater
from zope.interface import implementer

from appliance.errors import Unavailable, error_for
from appliance.wire.calls import RESTART_SECONDS, Daemon, Failed
from appliance.wire.codec import Message, decoder_for
from daemons.common.links import RECONNECT_SECONDS, MessageProtocol, Reactor

ANSWER_SECONDS = 90


@cache
def _decoder(replies: Any) -> Any:
    return decoder_for(replies | Failed)


@implementer(IFileDescriptorReceiver)
class Call(MessageProtocol):
    """After the answer, `then` gets each further message, and None when the daemon hangs up."""

    def __init__(self, replies: Any) -> None:
        self.decoder = _decoder(replies)
        self.descriptors: list[int] = []
        self.answer: Any = None
        self.answered: Deferred[None] = Deferred()
        self._later: list[Message | None] = []
        self._then: Callable[[Any], object] = self._later.append

    def fileDescriptorReceived(self, descriptor: int) -> None:
        os.set_inheritable(descriptor, False)
        self.descriptors.append(descriptor)

    def receive(self, message: Message | None) -> None:
        if self.answered.called:
            self._then(message)
        else:
            self.answer = message
            self.answered.callback(None)

    def connectionLost(self, reason: Any = None) -> None:
        self.receive(None)

    def follow(self, then: Callable[[Any], object]) -> None:
        self._then = then
        for message in self._later:
            then(message)

    def hang_up(self) -> None:
        self._then = lambda _: None
        self.transport.loseConnection()
        while self.descriptors:
            os.close(self.descriptors.pop())


async def begin(reactor: Reactor, daemon: Daemon, verb: Message, replies: Any) -> Call:
    deadline = reactor.seconds() + RESTART_SECONDS
    call = Call(replies)
    while not call.connected:
        try:
            await connectProtocol(UNIXClientEndpoint(reactor, str(daemon.socket)), call)
        except ConnectError:
            if reactor.seconds() > deadline:
                raise not_answering(daemon.name) from None
            await deferLater(reactor, RECONNECT_SECONDS)
    call.send(verb)
    impatience = reactor.callLater(ANSWER_SECONDS, call.transport.abortConnection)
    await call.answered
    if impatience.active():
        impatience.cancel()
    if call.answer is None or isinstance(call.answer, Failed):
        call.hang_up()
        raise error_for(call.answer.status, call.answer.message) if call.answer else not_answering(daemon.name)
    return call


async def ask(reactor: Reactor, daemon: Daemon, verb: Message, replies: Any) -> Any:
    call = await begin(reactor, daemon, verb, replies)
    call.hang_up()
    return call.answer


def not_answering(name: str) -> Unavailable:
    return Unavailable(f"{name} is not answering; an operator can see why with `sudo appliance status` on the host")
