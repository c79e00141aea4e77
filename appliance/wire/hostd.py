"""What hostd can be asked, and the blocking client that asks. A connection carries one verb."""

import time
from typing import Any, TypeVar

import msgspec

from appliance import paths
from appliance.errors import Unavailable, error_for
from appliance.wire.codec import Channel, Message, decoder_for

RESTART_SECONDS = 3
"""How long a caller waits for a daemon that is being restarted."""


class Org(msgspec.Struct, frozen=True):
    id: str
    name: str


class WorkspaceSpec(msgspec.Struct, frozen=True, kw_only=True):
    id: str
    name: str
    org: Org
    owner: str
    address: str
    uid_slot: int
    image: str
    sudo: bool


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


class RemoveWorkspace(Message):
    workspace_id: str


class Exec(Message):
    """Answered by Done with stdin, stdout and stderr (or the terminal), and later by Exited."""

    workspace_id: str
    actor: str
    command: list[str]
    """Empty for the user's login shell."""
    env: dict[str, str] = {}
    terminal: tuple[int, int] | None = None
    """Rows and columns."""


class Signal(Message):
    number: int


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


class WatchListeners(Message):
    """Answered by Listeners for each organisation, now and whenever one comes or goes."""


class ListDrops(Message):
    org_id: str
    workspace_id: str


class KillDaemon(Message):
    name: str


Verb = (
    Survey | EnsureNetwork | RemoveNetwork | StartWorkspace | StopWorkspace | RemoveWorkspace | Exec | Signal
    | SetCredential | ListCredentials | ReadCredential | RemoveCredential | SignCheckpoint | WatchListeners
    | KillDaemon | ListDrops
)  # fmt: skip


class Done(Message):
    changed: bool = True


class Failed(Message):
    status: int
    message: str


class Running(msgspec.Struct, frozen=True):
    sudo: bool
    paused: bool


class Surveyed(Message):
    networks: list[str]
    running: dict[str, Running]
    volumes: list[str]
    default_image: str | None
    pool_bytes: int
    pool_free_bytes: int
    problems: list[str]


class Exited(Message):
    status: int
    problem: str = ""
    """Why the command could not be started. In that case no streams came first."""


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


class Listeners(Message):
    """One descriptor comes with each name. No names means that the organisation is gone."""

    org_id: str
    names: list[str]


REPLIES = decoder_for(Done | Failed | Surveyed | Exited | Credentials | Drops | Secret | Listeners)
R = TypeVar("R", bound=Message)


def _unreachable(error: OSError) -> Unavailable:
    return Unavailable(f"hostd is not answering ({error}); see `appliance status`")


def connect(timeout: float, patience: float = RESTART_SECONDS) -> Channel:
    deadline = time.monotonic() + patience
    while True:
        try:
            return Channel.connect(paths.HOSTD_SOCKET, REPLIES, timeout)
        except OSError as error:
            if time.monotonic() >= deadline or isinstance(error, PermissionError):
                raise _unreachable(error) from error
            time.sleep(0.05)


def request(channel: Channel, verb: Verb, expected: type[R], descriptors: list[int] | None = None) -> R:
    try:
        channel.send(verb)
        reply: Any = channel.receive(descriptors)
    except OSError as error:
        raise _unreachable(error) from error
    if isinstance(reply, Failed):
        raise error_for(reply.status, reply.message)
    assert isinstance(reply, expected)
    return reply


def ask(verb: Verb, expected: type[R], timeout: float = 120, patience: float = RESTART_SECONDS) -> R:
    with connect(timeout, patience) as channel:
        return request(channel, verb, expected)
