"""The certificates that the front door shows. hostd is asked often, so a renewal needs no restart."""

import ssl

from appliance.certificates import load_into
from appliance.wire.hostd import Served


class Certificates:
    def __init__(self) -> None:
        self.first: ssl.SSLContext | None = None
        self._served: list[Served] = []
        self._by_name: dict[str, ssl.SSLContext] = {}

    def use(self, served: list[Served]) -> None:
        if served != self._served:
            contexts = [self._context(each.pem) for each in served]
            pairs = reversed(list(zip(served, contexts, strict=True)))
            self._by_name = {name: context for each, context in pairs for name in each.names}
            self.first, self._served = contexts[0], served

    def _context(self, pem: bytes) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.minimum_version = ssl.TLSVersion.TLSv1_2
        context.options |= ssl.OP_NO_RENEGOTIATION
        context.set_ciphers("ECDHE+AESGCM:ECDHE+CHACHA20")
        context.set_alpn_protocols(["http/1.1"])
        context.sni_callback = self._choose
        load_into(context, pem)
        return context

    def _choose(self, connection: ssl.SSLObject, asked: str | None, first: ssl.SSLContext) -> None:
        name = (asked or "").lower()
        connection.context = self._by_name.get(name) or self._by_name.get(f"*.{name.partition('.')[2]}", first)
