"""What the front door needs from root: its listeners, and the certificates that it shows."""

import socket

from appliance import paths
from appliance.config import HostConfig
from appliance.errors import Unavailable
from appliance.wire.hostd import Certificates, Served
from daemons.hostd.authority import Authority
from daemons.hostd.listeners import BACKLOG, HandOver

EVERY_ADDRESS = "*"


class Door:
    def __init__(self, config: HostConfig) -> None:
        self.hand_over = HandOver()
        self.authority = Authority(paths.KEYS, config.domain)
        self._config = config

    def open(self) -> None:
        door = self._config.door
        ports = [(name, port) for name, port in (("https", door.https_port), ("http", door.http_port)) if port]
        self.hand_over.replace("door", [(name, _listen(at, port)) for at in door.listen for name, port in ports])

    def certificates(self) -> Certificates:
        domain = self._config.domain
        return Certificates([Served([domain, f"*.{domain}"], self.authority.leaf())])


def _listen(address: str, port: int) -> socket.socket:
    both = address == EVERY_ADDRESS and socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if both or ":" in address else socket.AF_INET
    try:
        # After hostd restarts, the front door still holds the old one until it is handed this.
        return socket.create_server(
            ("" if address == EVERY_ADDRESS else address, port),
            family=family,
            backlog=BACKLOG,
            reuse_port=True,
            dualstack_ipv6=both,
        )
    except OSError as error:
        raise Unavailable(f"cannot listen on port {port} of {address}: {error.strerror}") from None
