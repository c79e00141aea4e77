"""HTTPS for any name, with a certificate issued when the name is first asked for."""

import functools
import re
import ssl
import tempfile
from pathlib import Path

from tests.lab import addresses, authority
from tests.lab.outside.serving import TcpServer


class TlsServer(TcpServer):
    scheme = "https"

    def __init__(self, port, handler, journal, keys):
        super().__init__(port, handler, journal)
        self.keys = keys
        self.context = _context_for(keys, addresses.SITES[0])
        self.context.sni_callback = self._choose_certificate

    def finish_request(self, request, client_address):
        with self.context.wrap_socket(request, server_side=True) as secured:
            super().finish_request(secured, client_address)

    def _choose_certificate(self, connection, name, _):
        self.journal.note("tls", connection.getpeername(), name=name)
        if name and re.fullmatch(r"[\w.-]+", name):
            connection.context = _context_for(self.keys, name.lower())


@functools.cache
def _context_for(keys, name):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    with tempfile.NamedTemporaryFile(dir="/run") as pem:
        authority.issue(keys, name, Path(pem.name))
        context.load_cert_chain(pem.name)
    return context
