"""The seam between tools and the place where they act: this computer, a sandbox service, or a workspace."""

from collections.abc import Callable, Mapping
from typing import Literal, Protocol

from msgspec import Struct

from appliance.agent.records import SandboxMode

SandboxKind = Literal["linux-bwrap", "linux-landlock", "macos-seatbelt", "opensandbox", "none"]
KEPT = 30_000


class Confinement(Struct, frozen=True):
    mode: SandboxMode
    network: bool = False
    protected: tuple[str, ...] = ()
    """Workspace-relative globs, in gitignore's syntax, that a command may not write, make or remove."""


class Command(Struct, frozen=True):
    line: str
    """For a POSIX shell, started in the workspace's root."""
    confinement: Confinement
    seconds: float
    env: Mapping[str, str] = {}
    """Added to the executor's own explicit environment."""
    stdin: bytes = b""
    on_output: Callable[[str], None] | None = None
    kept: int = KEPT
    """How many characters of its standard output."""


class Finished(Struct, frozen=True):
    status: int
    stdout: str
    stderr: str
    """Each is cut in the middle if it is long."""
    timed_out: bool = False
    denied: str = ""
    """Why the failure looks like the sandbox's doing."""


class Search(Struct, frozen=True):
    pattern: str
    """A regular expression. Empty to list files."""
    path: str
    glob: str
    ignore_case: bool
    most: int


class Match(Struct, frozen=True):
    path: str
    line: int = 0
    text: str = ""


class Executor(Protocol):
    """Every path but `resolve`'s is one that `resolve` gave. A failure is an ApplianceError that the model can read."""

    @property
    def root(self) -> str:
        """The workspace's absolute path."""

    async def sandbox(self) -> SandboxKind:
        """What confines commands here, as found by a real launch."""

    async def resolve(self, path: str) -> str:
        """The workspace-relative POSIX path with every link followed. Raises Forbidden if it is outside, or hidden."""

    async def read(self, path: str, most: int) -> bytes | None:
        """None if there is no such file. Raises Invalid if it is longer than `most`, or not a plain file."""

    async def mode(self, path: str) -> int:
        """The permission bits of a file that exists."""

    async def write(self, path: str, content: bytes, mode: int | None = None) -> None:
        """Makes missing folders. Keeps the file's mode, unless one is given."""

    async def remove(self, path: str) -> None: ...

    async def search(self, search: Search) -> list[Match]: ...

    async def run(self, command: Command) -> Finished:
        """Cancelling it, like its deadline, ends the whole process tree."""
