"""What the installer tells the daemons: the inventory with its defaults and presets resolved. No secrets."""

from ipaddress import ip_address
from pathlib import Path
from typing import Literal

import msgspec

from appliance import paths
from appliance.errors import Unavailable

GIB = 1 << 30
MIB = 1 << 20

EVERY_ADDRESS = "*"

Role = Literal["member", "admin", "auditor"]


class Limits(msgspec.Struct, frozen=True, kw_only=True):
    """What each workspace may use."""

    memory_bytes: int = 4 * GIB
    cpus: float = 2
    processes: int = 4096
    disk_bytes: int = 20 * GIB
    io_bytes_per_second: int = 500 * MIB
    connections: int = 1024
    connections_per_second: int = 100


class PinnedMember(msgspec.Struct, frozen=True):
    email: str
    role: Role = "member"


class Endpoint(msgspec.Struct, frozen=True):
    """A server that speaks OpenAI's or Anthropic's formats."""

    name: str
    url: str
    priced_as: str | None = None


class Price(msgspec.Struct, frozen=True, kw_only=True):
    """In dollars."""

    per_million_tokens: dict[str, float]
    per_thousand_searches: float | None = None


class PinnedOrganisation(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    policy: dict[str, str] = {}
    allow: list[str] = []
    deny: list[str] = []
    members: list[PinnedMember] = []
    endpoints: list[Endpoint] = []


class Network(msgspec.Struct, frozen=True, kw_only=True):
    resolvers: list[str] = []
    private_destinations: list[str] = []
    private_hosts: list[str] = []
    proxy: str | None = None
    no_proxy: list[str] = []


class Door(msgspec.Struct, frozen=True, kw_only=True):
    listen: list[str] = msgspec.field(default_factory=lambda: ["127.0.0.1"])
    https_port: int = 8443
    http_port: int | None = None
    front_end: list[str] = []
    """The addresses or ranges of a proxy that ends TLS on port 443. Only its forwarded headers are believed."""

    @property
    def ports(self) -> dict[str, int]:
        return {"https": self.https_port} | ({"http": self.http_port} if self.http_port else {})

    @property
    def is_private(self) -> bool:
        return all(address != EVERY_ADDRESS and ip_address(address).is_loopback for address in self.listen)


class OwnCertificate(msgspec.Struct, frozen=True, tag="own"):
    """Paths on the host."""

    certificate: str
    key: str


class Acme(msgspec.Struct, frozen=True, kw_only=True, tag="acme"):
    email: str
    server: str | None = None
    dns: str | None = None
    """One of lego's providers. With none, the console's name alone is proved, by HTTP."""
    secrets: str | None = None
    """The path on the host of that provider's variables."""
    resolvers: list[str] = []


class Record(msgspec.Struct, frozen=True, kw_only=True):
    reserve_bytes: int = 64 * MIB
    """For each chain."""
    retention_days: int | None = None
    forward: dict[str, str] = {}
    """Each collector's address, by the operator's name for it."""


class HostConfig(msgspec.Struct, frozen=True, kw_only=True):
    domain: str = "appliance.localhost"
    organisations: list[PinnedOrganisation] = []
    presets: dict[str, list[str]] = {}
    default_presets: list[str] = []
    package_indexes: dict[str, list[str]] = {}
    """By registry preset: where the default image's clients look a package up. Each address ends in a slash."""
    package_cache_bytes: int = 5 * GIB
    """For each organisation."""
    network: Network = Network()
    limits: Limits = Limits()
    pool_bytes: int = 4 * GIB
    record: Record = Record()
    model_prices: dict[str, Price] = {}
    conda_channel: str = ""
    """The full address of conda-forge or of its mirror, with no final slash."""
    door: Door = Door()
    tls: OwnCertificate | Acme | None = None

    @property
    def origin(self) -> str:
        """The console's address, for a link that no browser's request has led to."""
        port = 443 if self.door.front_end else self.door.https_port
        return f"https://{self.domain}" + ("" if port == 443 else f":{port}")


class Image(msgspec.Struct, frozen=True, kw_only=True):
    """An image's `image.json`, which lies beside its `rootfs`."""

    user: str
    uid: int
    gid: int
    home: str
    shell: str
    env: dict[str, str] = {}
    groups: list[int] = []
    first_uid: int = 0
    """The id under which its root's files are stored: for a sealed image, its builder's."""


def is_local_name(domain: str) -> bool:
    """Browsers take such a name to their own loopback."""
    return domain.rpartition(".")[2] == "localhost"


def load_config(path: Path = paths.CONFIG) -> HostConfig:
    try:
        return msgspec.json.decode(path.read_bytes(), type=HostConfig)
    except (OSError, msgspec.DecodeError) as error:
        raise Unavailable(f"cannot read {path}: {error}; run `appliance install` to write it") from error
