"""A certificate from elsewhere. The last good one is kept, so that a bad renewal changes nothing, even on a restart."""

import logging
from contextlib import suppress
from pathlib import Path

from appliance.certificates import Certificate, read_certificate, show_time
from appliance.config import OwnCertificate
from appliance.errors import Invalid
from appliance.files import write_atomically
from appliance.wire.hostd import NO_CERTIFICATE_YET

log = logging.getLogger(__name__)

WARN_WITH_SHARE_LEFT = 0.1


class Issued:
    def __init__(self, kept: Path, domain: str) -> None:
        self._kept, self._domain = kept, domain
        self._held: Certificate | None = None
        self.failure: str | None = None
        with suppress(Invalid):
            self._held = read_certificate(kept, kept, domain)

    def refresh(self) -> None:
        """Called before each use."""

    def current(self) -> Certificate | None:
        return self._held if self._held and self._held.share_left() > 0 else None

    def take(self, chain: Path, key: Path) -> Certificate:
        found = read_certificate(chain, key, self._domain)
        if found != self._held:
            write_atomically(self._kept, found.pem)
            log.info("the certificate for %s is valid until %s", self._domain, show_time(found.ends))
        self._held, self.failure = found, None
        return found

    def is_lost(self) -> bool:
        """Whether browsers that took a certificate from here are now shown the local CA's."""
        return self.current() is None and self._kept.exists()

    def trouble(self) -> str | None:
        current = self.current()
        if current is None:
            return f"{self.failure or NO_CERTIFICATE_YET}. Meanwhile the local CA serves"
        if self.failure:
            return f"{self.failure}. The last good one serves until {show_time(current.ends)}"
        if current.share_left() < WARN_WITH_SHARE_LEFT:
            return f"it expires at {show_time(current.ends)}: renew it"
        return None


class Own(Issued):
    def __init__(self, keys: Path, domain: str, files: OwnCertificate) -> None:
        super().__init__(keys / f"own-{domain}.pem", domain)
        self._files = files
        self.refresh()

    def refresh(self) -> None:
        try:
            self.take(Path(self._files.certificate), Path(self._files.key))
        except (Invalid, OSError) as error:
            self.failure = str(error)
