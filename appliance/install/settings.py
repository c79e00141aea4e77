"""What an inventory asks for, checked and in canonical form."""

import msgspec

from appliance.config import HostConfig, Limits, Network, PinnedOrganisation, Price, Record
from appliance.install.presets import ON_BY_DEFAULT

THIS_MACHINE = "localhost"


class Settings(msgspec.Struct, frozen=True, kw_only=True):
    """What each host is given and remembers. It holds no secret and no path on the operator's machine."""

    domain: str = HostConfig().domain
    organisations: list[PinnedOrganisation] = msgspec.field(
        default_factory=lambda: [PinnedOrganisation(name="default")]
    )
    network: Network = Network()
    extra_cas: list[str] = []
    pool_bytes: int | None = None
    record: Record = Record()
    limits: Limits = Limits()
    presets: dict[str, list[str]] = {}
    default_presets: list[str] = msgspec.field(default_factory=lambda: list(ON_BY_DEFAULT))
    mirrors: dict[str, str] = {}
    model_prices: dict[str, Price] = {}
    harden: bool = False


class CredentialFile(msgspec.Struct, frozen=True):
    organisation: str
    name: str
    path: str


class Inventory(msgspec.Struct, frozen=True, kw_only=True):
    hosts: list[str] = msgspec.field(default_factory=lambda: [THIS_MACHINE])
    settings: Settings = msgspec.field(default_factory=Settings)
    credentials: list[CredentialFile] = []
