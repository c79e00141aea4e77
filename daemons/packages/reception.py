"""A new connection: whose it is, where it is for, and whether it speaks TLS."""

from typing import Any

import h11
from twisted.internet.defer import Deferred
from twisted.internet.protocol import Factory
from twisted.protocols.tls import TLSMemoryBIOFactory

from appliance.errors import ApplianceError
from appliance.protocols import tls
from appliance.wire.codec import decoder_for
from appliance.wire.packages import Introduction
from daemons.common.connections import Origin
from daemons.common.links import MessageProtocol
from daemons.common.streams import HttpStream
from daemons.common.tenants import Tenants
from daemons.packages.conversation import Conversation
from daemons.packages.guest import Guest


class Reception(MessageProtocol):
    decoder = decoder_for(Introduction)

    def __init__(self, tenants: Tenants[Guest]) -> None:
        self._tenants = tenants
        self._received = b""

    def dataReceived(self, data: bytes) -> None:
        self._received += data
        end = self.prefixLength + int.from_bytes(self._received[: self.prefixLength])
        if len(self._received) > end:
            self.transport.pauseProducing()
            introduction = self.decoder.decode(self._received[self.prefixLength : end])
            Deferred.fromCoroutine(self._admit(introduction, self._received[end:]))

    async def _admit(self, introduction: Introduction, first: bytes) -> None:
        guest, transport = self._tenants.by_workspace.get(introduction.workspace_id), self.transport
        if guest is None:
            transport.abortConnection()
            return
        proxy, origin = guest.proxy, Origin(introduction.host, introduction.port, first[0] == tls.HANDSHAKE)
        stream = HttpStream(proxy.reactor, h11.SERVER)
        outermost: Any = stream
        if origin.secure:
            try:
                shown = await proxy.vault.certificate(guest.gateway.id, origin.host)
            except ApplianceError as error:
                guest.report(origin.host, origin.port, f"no certificate could be had for it: {error}", askable=False)
                transport.write(tls.INTERNAL_ERROR)
                transport.loseConnection()
                return
            factory = TLSMemoryBIOFactory(shown, False, Factory.forProtocol(lambda: stream), proxy.reactor)
            outermost = factory.buildProtocol(transport.getPeer())
        if transport.connected:
            transport.protocol = outermost
            outermost.makeConnection(transport)
            transport.resumeProducing()
            Conversation(guest, origin, stream)
            outermost.dataReceived(first)
