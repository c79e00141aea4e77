"""What the proxy holds from hostd for a while: registries' logins, and the certificates that it shows."""

from base64 import b64encode
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from twisted.internet.ssl import CertificateOptions, PrivateCertificate

from appliance.errors import Unavailable
from appliance.packages.hosts import login_name
from appliance.wire import hostd
from daemons.common.errands import Errands
from daemons.common.links import Reactor
from daemons.common.offloading import in_thread

LOGIN_SECONDS = 2
CERTIFICATE_SECONDS = 86400

T = TypeVar("T")


class Vault:
    def __init__(self, reactor: Reactor, ask_hostd: Callable[..., Any]) -> None:
        self._reactor = reactor
        self._ask = ask_hostd
        self._held: dict[tuple[str, str, str], tuple[Any, float]] = {}
        self._reading: Errands[None] = Errands()
        self._changes = 0

    async def authorization(self, org_id: str, host: str) -> str | None:
        return await self._get(("login", org_id, host), self._read_login, LOGIN_SECONDS)

    async def certificate(self, org_id: str, host: str) -> CertificateOptions:
        return await self._get(("certificate", org_id, host), self._read_certificate, CERTIFICATE_SECONDS)

    def forget_logins(self) -> None:
        self._changes += 1
        self._held |= {key: (value, 0) for key, (value, _) in self._held.items() if key[0] == "login"}

    def _read_login(self, org_id: str, host: str, patience: float) -> str | None:
        secret = self._ask(hostd.ReadCredential(org_id, login_name(host)), hostd.Secret, patience=patience).value
        if not secret:
            return None
        return f"Basic {b64encode(secret).decode()}" if b":" in secret else f"Bearer {secret.decode('latin-1')}"

    def _read_certificate(self, org_id: str, host: str, patience: float) -> CertificateOptions:
        (served,) = self._ask(hostd.VouchForRegistry(org_id, host), hostd.Certificates, patience=patience).served
        pair = PrivateCertificate.loadPEM(served.pem)
        return CertificateOptions(
            pair.privateKey.original, pair.original, acceptableProtocols=[b"http/1.1", b"http/1.0"]
        )

    async def _get(self, key: tuple[str, str, str], read: Callable[[str, str, float], T], seconds: float) -> T:
        while key not in self._held or self._held[key][1] < self._reactor.seconds():
            await self._reading.run(key, partial(self._refresh, key, read, seconds))
        value: T = self._held[key][0]
        return value

    async def _refresh(self, key: tuple[str, str, str], read: Callable[..., object], seconds: float) -> None:
        changes, held = self._changes, self._held.get(key)
        try:
            value = await in_thread(self._reactor, read, *key[1:], 0 if held else hostd.RESTART_SECONDS)
        except Unavailable:
            if held is None:
                raise
            value, seconds = held[0], LOGIN_SECONDS  # While hostd is down, nothing that it keeps can change.
        if changes == self._changes or key[0] != "login":
            self._held[key] = value, self._reactor.seconds() + seconds
