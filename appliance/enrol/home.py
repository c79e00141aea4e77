"""The folder in which a computer keeps all that it has of the appliance's."""

import json
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import msgspec

from appliance import safekeeping
from appliance.cli import sign_in
from appliance.errors import ApplianceError, Conflict, Invalid
from appliance.files import write_atomically
from appliance.wire.computer import Profile

S = TypeVar("S", bound=msgspec.Struct)

GOVERNED = "APPLIANCE_COMPUTER"
"""Set under `appliance run`."""
PROXY_USER = "appliance"
_NETWORK = re.compile(r"(?i)(https?|no)_proxy|SSL_CERT_(FILE|DIR)")
_OWN_PROXY = re.compile(rf"//{PROXY_USER}:\w+@127\.0\.0\.1:")


class Enrolment(msgspec.Struct):
    origin: str
    ca: str
    id: str
    name: str
    made: list[str]
    """The folders that were not there before."""

    @property
    def appliance(self) -> sign_in.SignIn:
        return sign_in.SignIn(self.origin, ca=self.ca)


class Running(msgspec.Struct):
    """How to reach the agent. Whoever can read this can use its ports."""

    pid: int
    ports: dict[str, int]
    secret: str
    gh_socket: str
    password: str
    countersign: str
    """New at each start. By it the command line knows the agent from a stranger who has taken its port."""

    def proxy_url(self, port: str) -> str:
        return f"http://{PROXY_USER}:{self.secret}@127.0.0.1:{self.ports[port]}"


class Standing(msgspec.Struct):
    """The agent's answer to the command line."""

    countersign: str
    version: str
    trouble: str | None
    refused: bool
    waiting: int


class Home:
    def __init__(self, folder: Path | None = None) -> None:
        self.folder = folder = folder or sign_in.folder().absolute() / "computer"
        self.key, self.spool, self.log = folder / "key", folder / "spool.db", folder / "agent.log"
        self.gitconfig, self.systems_gitconfig, self.gh = (
            folder / "gitconfig",
            folder / "system.gitconfig",
            folder / "gh",
        )
        self.network = folder / "network"

    def path_of(self, kind: type[msgspec.Struct]) -> Path:
        return self.folder / f"{kind.__name__.lower()}.json"

    def read(self, kind: type[S]) -> S | None:
        with suppress(FileNotFoundError, NotADirectoryError, ValueError):
            return msgspec.json.decode(self.path_of(kind).read_bytes(), type=kind)
        return None

    def write(self, value: Enrolment | Running | Profile) -> None:
        write_atomically(self.path_of(type(value)), msgspec.json.encode(value))

    def enrolment(self) -> Enrolment:
        if found := self.read(Enrolment):
            return found
        if self.path_of(Enrolment).exists():
            raise Invalid(f"{self.path_of(Enrolment)} is damaged; run `appliance unenrol`, and enrol again")
        raise Conflict("this computer is not enrolled; get a code from the console, and run `appliance enrol URL`")

    def remember_network(self) -> None:
        """The agent starts with none of the member's variables, and a proxy's address may hold a password."""
        found = {name: value for name, value in os.environ.items() if _NETWORK.fullmatch(name)}
        governed = GOVERNED in os.environ or any(map(_OWN_PROXY.search, found.values()))
        if not governed and found != self._remembered():
            # Another `run` may be writing the same.
            with suppress(FileNotFoundError):
                safekeeping.keep(self.network, json.dumps(found).encode())

    def _remembered(self) -> dict[str, str] | None:
        with suppress(ValueError, ApplianceError):
            return msgspec.convert(json.loads(safekeeping.fetch(self.network) or ""), dict[str, str])
        return None

    def use_network(self) -> None:
        remembered = self._remembered() or {}
        for name in [name for name in os.environ if _NETWORK.fullmatch(name) and name not in remembered]:
            del os.environ[name]
        os.environ.update(remembered)
