"""What an inventory asks for, checked and in canonical form."""

from ipaddress import ip_network

import msgspec

from appliance.config import (
    EVERY_ADDRESS,
    Acme,
    Door,
    HostConfig,
    Limits,
    Network,
    OwnCertificate,
    PinnedOrganisation,
    Price,
    Record,
    is_local_name,
)
from appliance.errors import Invalid
from appliance.install.presets import ON_BY_DEFAULT

THIS_MACHINE = "localhost"


class StatedDoor(msgspec.Struct, frozen=True, kw_only=True):
    """What is left out follows the domain, also when that changes later."""

    listen: list[str] = []
    https_port: int | None = None
    http_port: int | None = None
    """0 for none."""
    front_end: list[str] = []


class Settings(msgspec.Struct, frozen=True, kw_only=True):
    """What each host is given and remembers. It holds no secret and no path on the operator's machine."""

    domain: str = HostConfig().domain
    door: StatedDoor = StatedDoor()
    tls: OwnCertificate | Acme | None = None
    organisations: list[PinnedOrganisation] = msgspec.field(
        default_factory=lambda: [PinnedOrganisation(name="default")]
    )
    network: Network = Network()
    extra_cas: list[str] = []
    pool_bytes: int | None = None
    package_cache_bytes: int = HostConfig().package_cache_bytes
    record: Record = Record()
    limits: Limits = Limits()
    presets: dict[str, list[str]] = {}
    default_presets: list[str] = msgspec.field(default_factory=lambda: list(ON_BY_DEFAULT))
    mirrors: dict[str, str] = {}
    model_prices: dict[str, Price] = {}
    harden: bool = False


def front_door(settings: Settings) -> Door:
    """With its defaults filled in. Raises if it cannot work with the domain and the certificate."""
    stated, usual = settings.door, Door()
    if stated.front_end:
        # The front end has ports 443 and 80, and may be on this host.
        beside = all(ip_network(each).is_loopback for each in stated.front_end)
        usual = usual if beside else Door(listen=[EVERY_ADDRESS])
    elif not is_local_name(settings.domain):
        usual = Door(listen=[EVERY_ADDRESS], https_port=443, http_port=80)
    door = Door(
        listen=stated.listen or usual.listen,
        https_port=stated.https_port or usual.https_port,
        http_port=usual.http_port if stated.http_port is None else stated.http_port or None,
        front_end=stated.front_end,
    )
    if door.https_port == door.http_port:
        raise Invalid(f"door.https_port and door.http_port are both {door.http_port}: change one")
    if isinstance(settings.tls, Acme):
        if is_local_name(settings.domain):
            raise Invalid(f"no CA vouches for {settings.domain}: give a public `domain`, or leave out tls.acme")
        if not (settings.tls.dns or door.http_port):
            raise Invalid("tls.acme has no way to prove the domain: set tls.acme.dns, or door.http_port")
    return door


class CredentialFile(msgspec.Struct, frozen=True):
    organisation: str
    name: str
    path: str


class Inventory(msgspec.Struct, frozen=True, kw_only=True):
    hosts: list[str] = msgspec.field(default_factory=lambda: [THIS_MACHINE])
    settings: Settings = msgspec.field(default_factory=Settings)
    credentials: list[CredentialFile] = []
