"""What the front door needs from root: its listeners, and the certificates that it shows."""

import socket
import threading
from functools import partial

from appliance import paths
from appliance.certificates import door_names
from appliance.config import EVERY_ADDRESS, Acme, HostConfig, OwnCertificate
from appliance.errors import Unavailable
from appliance.wire.hostd import Certificates, LocalAuthority, Served
from daemons.common.threads import repeat
from daemons.hostd import acme
from daemons.hostd.authority import Authority
from daemons.hostd.issued import Issued, Own
from daemons.hostd.listeners import BACKLOG, HandOver


class Door:
    def __init__(self, config: HostConfig) -> None:
        self.hand_over = HandOver()
        self._config = config
        self._authority = Authority(paths.KEYS, config.domain)
        self._refreshing = threading.Lock()
        self._issued: Issued | None = None
        if isinstance(config.tls, OwnCertificate):
            self._issued = Own(paths.KEYS, config.domain, config.tls)
        elif isinstance(config.tls, Acme):
            self._issued = acme.Ordered(paths.KEYS, config.domain, config.tls, partial(acme.order, config, config.tls))

    def open(self) -> None:
        door = self._config.door
        listeners = [(name, _listen(address, port)) for address in door.listen for name, port in door.ports.items()]
        self.hand_over.replace("door", listeners)
        # Only now, since a CA may come to the HTTP port.
        if isinstance(self._issued, acme.Ordered):
            repeat(self._issued.renew_if_due, acme.CHECK_SECONDS)

    def _sources(self) -> tuple[list[Served], list[str]]:
        """What comes from elsewhere, and the names that this leaves to the local CA."""
        served = []
        if self._issued:
            with self._refreshing:
                self._issued.refresh()
            if current := self._issued.current():
                served.append(Served(list(current.names), current.pem))
        return served, [name for name in door_names(self._config.domain) if not any(name in s.names for s in served)]

    def certificates(self) -> Certificates:
        served, left = self._sources()
        return Certificates([*served, Served(left, self._authority.leaf())] if left else served)

    def local_authority(self) -> LocalAuthority:
        _, left = self._sources()
        # Behind a front end no client meets it, so none should be told to trust it.
        if not left or self._config.door.front_end:
            return LocalAuthority(None)
        return LocalAuthority(self._authority.certificate(), left)

    def troubles(self) -> tuple[list[str], list[str]]:
        """Problems, and warnings."""
        if not self._issued or not (trouble := self._issued.trouble()):
            return [], []
        said = [f"the front door's certificate: {trouble}"]
        return (said, []) if self._issued.is_lost() else ([], said)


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
