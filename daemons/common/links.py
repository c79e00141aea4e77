"""The Twisted end of the wire codec, and a client connection that never gives up."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec
from twisted.application.internet import ClientService
from twisted.internet.endpoints import UNIXClientEndpoint
from twisted.internet.protocol import Factory
from twisted.internet.task import LoopingCall
from twisted.logger import FilteringLogObserver, LogLevel, LogLevelFilterPredicate, STDLibLogObserver, globalLogBeginner
from twisted.protocols.basic import Int32StringReceiver

from appliance.wire.codec import LARGEST_FRAME, Message, encode
from daemons.common.process import HEARTBEAT_SECONDS, Watchdog, begin

log = logging.getLogger(__name__)

RECONNECT_SECONDS = 0.1

Reactor = Any
"""The reactor's methods are spread over a dozen interfaces that no one type joins."""


class MessageProtocol(Int32StringReceiver):
    MAX_LENGTH = LARGEST_FRAME
    decoder: "msgspec.msgpack.Decoder[Any]"
    transport: Any

    def send(self, message: Message) -> None:
        self.sendString(encode(message))  # type: ignore[no-untyped-call]

    def stringReceived(self, string: bytes) -> None:
        self.receive(self.decoder.decode(string))

    def receive(self, message: Any) -> None:
        raise NotImplementedError


def stay_connected(reactor: Reactor, path: Path, protocol: Callable[[], MessageProtocol]) -> None:
    ClientService(
        UNIXClientEndpoint(reactor, str(path)),
        Factory.forProtocol(protocol),
        retryPolicy=lambda _: RECONNECT_SECONDS,
        clock=reactor,
    ).startService()


def every(reactor: Reactor, seconds: float, work: Callable[[], object]) -> None:
    def guarded() -> None:
        try:
            work()
        except Exception:
            log.exception("%s failed", work.__name__)

    loop = LoopingCall(guarded)
    loop.clock = reactor
    loop.start(seconds, now=False)


def run(name: str, assemble: Callable[[Reactor], object]) -> None:
    from twisted.internet import epollreactor

    epollreactor.install()
    from twisted.internet import reactor as installed

    reactor: Reactor = installed
    begin(name)
    warnings = FilteringLogObserver(STDLibLogObserver(), [LogLevelFilterPredicate(LogLevel.warn)])
    globalLogBeginner.beginLoggingTo([warnings], redirectStandardIO=False)
    every(reactor, HEARTBEAT_SECONDS, Watchdog().feed)
    assemble(reactor)
    log.info("started")
    reactor.run()
