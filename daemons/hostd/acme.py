"""Certificates by ACME. lego does the talking, as a user of its own, so root still dials nothing."""

import hashlib
import logging
import re
import subprocess
import time
from collections.abc import Callable, Iterable
from pathlib import Path

from appliance import paths
from appliance.certificates import LARGEST_FILE, door_names, read_secrets
from appliance.config import Acme, HostConfig
from appliance.errors import ApplianceError, Unavailable
from appliance.files import write_atomically
from appliance.install.host.downloads import proxy_variables
from appliance.text import inert
from daemons.hostd.issued import Issued
from daemons.hostd.programs import ENVIRONMENT

log = logging.getLogger(__name__)

CHECK_SECONDS = 2
RENEW_WITH_SHARE_LEFT = 1 / 3
RETRY_MINUTES = (1, 4, 16, 60)
"""Fewer than five failures in any hour, which is where Let's Encrypt stops listening."""
ORDER_SECONDS = 3600
_USER = "appliance-acme"
_READ_SECONDS = 10
_LOG_STAMP = re.compile(r"^[0-9/]{10} [0-9:]{8} ", re.MULTILINE)


def _unprivileged() -> list[str]:
    return ["setpriv", f"--reuid={_USER}", f"--regid={_USER}", "--clear-groups", "--no-new-privs", "--pdeathsig=KILL"]


def order(config: HostConfig, acme: Acme) -> Path:
    """Returns the file that holds the new key and chain."""
    secrets = read_secrets(Path(acme.secrets)) if acme.secrets else {}
    # A wildcard can be proved by DNS alone.
    names = door_names(config.domain) if acme.dns else [config.domain]
    challenge = [f"--dns={acme.dns}"] if acme.dns else ["--http", f"--http.webroot={paths.ACME_WEBROOT}"]
    command = [
        *_unprivileged(),
        *("lego", "--accept-tos", "--pem", f"--path={paths.ACME_STATE}", f"--email={acme.email}", *challenge),
        *([f"--server={acme.server}"] if acme.server else []),
        *(f"--dns.resolvers={resolver}" for resolver in acme.resolvers),
        *(f"--domains={name}" for name in names),
        "run",
    ]
    way_out = proxy_variables(config.network.proxy, config.network.no_proxy) | {"SSL_CERT_FILE": str(paths.CA_BUNDLE)}
    try:
        done = subprocess.run(
            command,
            env=way_out | secrets | ENVIRONMENT,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=ORDER_SECONDS,
            # The front door must be able to read the answers to challenges. lego guards its keys itself.
            umask=0o022,
        )
    except subprocess.TimeoutExpired:
        raise Unavailable(f"lego did not finish in {ORDER_SECONDS} seconds") from None
    if done.returncode:
        raise Unavailable(f"lego failed: {last_words(done.stderr, secrets.values())}")
    return collect(paths.ACME_STATE / "certificates" / f"{config.domain}.pem")


def collect(file: Path) -> Path:
    """Root's own copy of a file of lego's. Its user reads it, so a link there leads to nothing of root's."""
    command = [*_unprivileged(), "timeout", str(_READ_SECONDS), "head", f"--bytes={LARGEST_FILE + 1}", str(file)]
    done = subprocess.run(command, env=ENVIRONMENT, stdin=subprocess.DEVNULL, capture_output=True)
    if done.returncode:
        raise Unavailable(f"lego left no certificate that it can read at {file}")
    write_atomically(copy := paths.KEYS / "acme-latest.pem", done.stdout)
    return copy


def last_words(said: str, secrets: Iterable[str]) -> str:
    """lego's last entry. A provider's error may quote a request, with the secret in it."""
    for secret in sorted((each for each in secrets if len(each) >= 8), key=len, reverse=True):
        said = said.replace(secret, "[hidden]")
    return inert(" ".join(_LOG_STAMP.split(said)[-1].split())[:600])


class Ordered(Issued):
    def __init__(
        self, keys: Path, domain: str, acme: Acme, place: Callable[[], Path], clock: Callable[[], float] = time.time
    ) -> None:
        # Another CA, or another challenge, calls for another certificate at once.
        variant = hashlib.sha256(repr((acme.server, bool(acme.dns))).encode()).hexdigest()[:8]
        super().__init__(keys / f"acme-{variant}-{domain}.pem", domain)
        self._place, self._clock = place, clock
        self._failures, self._not_before = 0, 0.0

    def renew_if_due(self) -> None:
        current = self.current()
        if (current and current.share_left() > RENEW_WITH_SHARE_LEFT) or self._clock() < self._not_before:
            return
        try:
            file = self._place()
            ends = self.take(file, file).ends.timestamp()
        except (ApplianceError, OSError) as error:
            minutes = RETRY_MINUTES[min(self._failures, len(RETRY_MINUTES) - 1)]
            self._failures, self._not_before = self._failures + 1, self._clock() + 60 * minutes
            self.failure = f"{error} (tried again after {minutes} min)"
            log.error("%s", self.failure)
        else:
            # A CA that backdates may issue one that is due already.
            self._failures, self._not_before = 0, (self._clock() + ends) / 2
