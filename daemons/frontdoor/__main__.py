"""The front door: the one port that is open to people."""

import gc
import logging
import resource
import socket
import ssl
from functools import partial

from twisted.internet.defer import Deferred, DeferredLock

from appliance import paths
from appliance.config import load_config
from appliance.errors import ApplianceError
from appliance.wire import hostd
from appliance.wire.codec import decoder_for
from appliance.wire.door import FRONT_DOOR, AskProvider
from appliance.wire.policy import Applied, FromControl, Snapshot
from daemons.common.calls import serve_calls
from daemons.common.gateways import HostdLink
from daemons.common.links import MessageProtocol, Reactor, every, run, stay_connected
from daemons.common.outbound import Outbound, host_dialler
from daemons.frontdoor.asking import ask
from daemons.frontdoor.door import Door
from daemons.frontdoor.providers import ask_provider

log = logging.getLogger(__name__)

TICK_SECONDS = 0.5
CERTIFICATE_SECONDS = 5
_RESERVED_DESCRIPTORS = 512
MOST_VISITORS = 20_000


class ControlLink(MessageProtocol):
    decoder = decoder_for(FromControl)

    def __init__(self, door: Door) -> None:
        self._door = door
        self._in_turn = DeferredLock()
        self._version = 0

    def receive(self, message: FromControl) -> None:
        self._in_turn.run(self._apply, message)

    async def _apply(self, message: FromControl) -> None:
        admissions = self._door.admissions
        if isinstance(message, Snapshot):
            try:
                await admissions.revise(message.revision)
            except ApplianceError as error:
                admissions.drop_all(str(error))
            self._version = message.version
        admissions.confirm()
        self.acknowledge()

    def acknowledge(self) -> None:
        if self._version:
            self.send(Applied(self._version, self._door.listening))


def assemble(reactor: Reactor) -> None:
    capacity = (resource.getrlimit(resource.RLIMIT_NOFILE)[0] - _RESERVED_DESCRIPTORS) // 3
    door = Door(reactor, load_config(), min(capacity, MOST_VISITORS))
    link: ControlLink | None = None

    def link_to_control() -> ControlLink:
        nonlocal link
        link = ControlLink(door)
        return link

    async def fetch_certificates() -> None:
        try:
            door.certificates.use(
                (await ask(reactor, hostd.HOSTD, hostd.ReadCertificates(), hostd.Certificates)).served
            )
        except (ApplianceError, ssl.SSLError) as error:
            log.warning("the certificates stay as they were: %s", error)
        door.open_up()
        if link:
            link.acknowledge()

    def refresh_certificates() -> None:
        Deferred.fromCoroutine(fetch_certificates())

    def hand_over(owner: str, listeners: list[tuple[str, socket.socket]]) -> None:
        door.hand_over(owner, listeners)
        refresh_certificates()

    outbound = Outbound(host_dialler(reactor, door.config.network))
    serve_calls(reactor, FRONT_DOOR.socket, {"control": {AskProvider: partial(ask_provider, outbound)}})
    stay_connected(reactor, paths.HOSTD_SOCKET, lambda: HostdLink(hand_over))
    stay_connected(reactor, paths.POLICY_SOCKET, link_to_control)
    every(reactor, TICK_SECONDS, door.tick)
    every(reactor, CERTIFICATE_SECONDS, refresh_certificates)
    gc.freeze()
    gc.set_threshold(10_000)


if __name__ == "__main__":
    run("frontdoor", assemble)
