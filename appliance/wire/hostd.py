"""What hostd can be asked, and the blocking client that asks. A connection carries one verb."""

import socket
from hashlib import sha256
from typing import Literal

import msgspec

from appliance import paths
from appliance.config import Image
from appliance.wire.calls import RESTART_SECONDS as RESTART_SECONDS
from appliance.wire.calls import Daemon
from appliance.wire.calls import Done as Done
from appliance.wire.calls import Failed as Failed
from appliance.wire.codec import Message, encode

Docker = Literal["off", "rootless", "privileged"]


class Org(msgspec.Struct, frozen=True):
    id: str
    name: str


class Size(msgspec.Struct, frozen=True):
    cpus: float
    memory_bytes: int
    disk_bytes: int


class WorkspaceSpec(msgspec.Struct, frozen=True, kw_only=True):
    id: str
    name: str
    org: Org
    owner: str
    address: str
    uid_slot: int
    image: str
    sudo: bool
    size: Size
    docker: Docker = "off"
    github_token: bool = False
    """Whether its profile lets the git broker mount one."""
    env: dict[str, str] = {}
    files: dict[str, str] = {}
    """By name, in the workspace's runtime folder."""
    lent: list[str] = []
    """Further images, which a builder can read."""

    def digest(self) -> bytes:
        return sha256(encode(self)).digest()


class Survey(Message):
    pass


class EnsureNetwork(Message):
    org_id: str


class RemoveNetwork(Message):
    org_id: str


class StartWorkspace(Message):
    """Start it, or bring a running one in line with the spec. Only `create` may make a blank volume."""

    spec: WorkspaceSpec
    create: bool


class StopWorkspace(Message):
    workspace_id: str
    briskly: bool = False


class RemoveWorkspace(Message):
    """With its volume and snapshots."""

    workspace_id: str


class TakeSnapshot(Message):
    workspace_id: str
    snapshot_id: str


class RemoveSnapshot(Message):
    workspace_id: str
    snapshot_id: str


class SwitchVolume(Message):
    """Stop the workspace, take the snapshot `keep_as`, and put the snapshot `source`, if any, in the volume's place.

    It can be repeated until the workspace is started. Done says whether there was a volume to keep.
    """

    workspace_id: str
    keep_as: str
    source: str | None


SnapshotVerb = TakeSnapshot | RemoveSnapshot | SwitchVolume


class WeighVolumes(Message):
    workspace_ids: list[str]


class ObserveActivity(Message):
    """Those that are not running are left out of the answer."""

    workspace_ids: list[str]


class SealImage(Message):
    """Make an image of a stopped builder's volume."""

    workspace_id: str
    uid_slot: int
    digest: str
    image: Image


class ReadImage(Message):
    digest: str


class RemoveImage(Message):
    digest: str


class Exec(Message):
    """Answered by Done with stdin, stdout and stderr (or the terminal), and later by Exited."""

    workspace_id: str
    actor: str
    command: list[str]
    """Empty for the user's login shell."""
    env: dict[str, str] = {}
    terminal: tuple[int, int] | None = None
    """Rows and columns."""
    through_shell: bool = False
    """The command is one line for the user's shell."""
    spare_background: bool = False
    """If the caller goes away, only the command itself is hung up, and not what it has started."""


class Signal(Message):
    number: int


class Attended(Message):
    """Follows an Exec. A terminal that is kept for someone who has left does not keep its workspace awake."""

    attended: bool


class Dial(Message):
    """To a port on the workspace's own loopback, or to a unix socket in it. Answered by Done with the connection."""

    workspace_id: str
    port: int = 0
    path: str = ""


class Gauge(Message):
    """Those that are not running are left out of the answer."""

    workspace_ids: list[str]
    ports: bool = True
    """Finding them has the kernel walk its whole table of connections, which takes 10 ms for each workspace."""


class ReadCertificates(Message):
    pass


class ReadAuthority(Message):
    pass


class VouchForRegistry(Message):
    """Answered by Certificates, from the organisation's CA."""

    org_id: str
    host: str


class ReadHostKey(Message):
    pass


class SignKeyExchange(Message):
    exchange_hash: bytes


class SetCredential(Message):
    org: Org
    actor: str
    name: str
    value: bytes


class ListCredentials(Message):
    org_id: str


class ReadCredential(Message):
    org_id: str
    name: str


class RemoveCredential(Message):
    org_id: str
    name: str


class SignCheckpoint(Message):
    chain: str
    size: int
    root: bytes
    last_leaf: bytes


class RotateKey(Message):
    """Replace the key that signs checkpoints and labels."""


class SetCollectorSecret(Message):
    name: str
    value: bytes | None


class SignLabels(Message):
    statements: list[bytes]


class StageApp(Message):
    """A GitHub App's id and key, or the code that GitHub gave for a manifest."""

    host: str
    actor: str
    app_id: int = 0
    key: str = ""
    code: str = ""


class InspectApp(Message):
    """Comes with a socket that is connected to the host's API. A staged App that passes is stored."""

    host: str
    staged: bool


class RemoveApp(Message):
    host: str


class MintToken(Message):
    """Comes with a socket that is connected to the host's API."""

    host: str
    owner: str
    github_id: int
    repositories: tuple[str, ...]
    permissions: dict[str, str]


class MountTokens(Message):
    workspace_id: str
    tokens: dict[str, str]
    """By file name. Any other token's file is removed."""


class WatchListeners(Message):
    """Answered by Listeners for each organisation, or to a broker for each workspace, now and as they come and go."""


class ListDrops(Message):
    org_id: str
    workspace_id: str


class KillDaemon(Message):
    name: str


Verb = (
    Survey | EnsureNetwork | RemoveNetwork | StartWorkspace | StopWorkspace | RemoveWorkspace | Exec | Signal
    | SetCredential | ListCredentials | ReadCredential | RemoveCredential | SignCheckpoint | WatchListeners
    | KillDaemon | ListDrops | SignLabels | StageApp | InspectApp | RemoveApp | MintToken | MountTokens
    | RotateKey | SetCollectorSecret
    | VouchForRegistry
    | ReadHostKey | SignKeyExchange
    | SealImage | ReadImage | RemoveImage
    | SnapshotVerb | WeighVolumes | ObserveActivity | Attended
    | Dial | Gauge | ReadCertificates | ReadAuthority
)  # fmt: skip


class Running(msgspec.Struct, frozen=True):
    spec_digest: bytes
    paused: bool


NO_CERTIFICATE_YET = "there is no valid one yet"


class Surveyed(Message):
    networks: list[str]
    running: dict[str, Running]
    volumes: list[str]
    default_image: str | None
    pool_bytes: int
    pool_free_bytes: int
    problems: list[str]
    warnings: list[str] = []


class Sealed(Message):
    size_bytes: int


class ImageRead(Message):
    image: Image


class Exited(Message):
    status: int
    problem: str = ""
    """Why the command could not be started. In that case no streams came first."""


class Reading(msgspec.Struct, frozen=True):
    cpu_seconds: float
    memory_bytes: int
    processes: int
    disk_bytes: int
    ports: list[int]
    """Those that something is listening on."""


class Readings(Message):
    by_workspace: dict[str, Reading]


class Activity(msgspec.Struct, frozen=True):
    cpu_seconds: float
    entries: int
    """It changes with each start, command and connection from the host."""
    busy: bool
    """Whether such a command or connection is open."""


class Activities(Message):
    by_workspace: dict[str, Activity]


class Weights(Message):
    by_workspace: dict[str, int]
    """The bytes in its volume's file, some of which may be shared with its snapshots."""


class Served(msgspec.Struct, frozen=True):
    names: list[str]
    pem: bytes
    """The private key, then its chain."""


class Certificates(Message):
    served: list[Served]
    """A client gets the first that covers the name it asks for, and failing that the first."""


class LocalAuthority(Message):
    pem: str | None
    """None while the front door shows only certificates from elsewhere."""
    names: list[str] = []
    """Those that it serves."""


class PublicHostKey(Message):
    line: str
    """As OpenSSH writes it."""


class Signature(Message):
    value: bytes


class Credentials(Message):
    updated: dict[str, float]


class Dropped(msgspec.Struct, frozen=True):
    time: float
    protocol: str
    destination: str
    port: int | None


class Drops(Message):
    latest: list[Dropped]


class Secret(Message):
    value: bytes | None


class Labels(Message):
    envelopes: list[bytes]


class Account(msgspec.Struct):
    id: int
    login: str = ""
    """An enterprise has none."""


class Installation(msgspec.Struct):
    id: int
    account: Account
    permissions: dict[str, str]
    repository_selection: str = "all"
    suspended_at: str | None = None


class App(Message):
    id: int
    slug: str
    html_url: str
    permissions: dict[str, str]
    installations: list[Installation] = []


class Token(Message):
    value: str
    expires: float
    short: bool
    """Whether it lacks a permission or a repository that was asked for, because the App does."""


class Listeners(Message):
    """One descriptor comes with each name. No names means that the organisation or workspace is gone."""

    owner_id: str
    names: list[str]


HOSTD = Daemon("hostd", paths.HOSTD_SOCKET)
ask = HOSTD.ask


def dial(request: Dial) -> socket.socket:
    passed: list[int] = []
    with HOSTD.connect(Done, timeout=30) as channel:
        HOSTD.request(channel, request, received=passed)
    connection = socket.socket(fileno=passed[0])
    connection.setblocking(True)
    return connection
