"""A project's hooks run only once the user has trusted that very file in that very folder."""

import hashlib
import os
from pathlib import Path

from msgspec import Struct

from appliance.agent.config import PROJECT_FOLDER, parse_toml, read_file
from appliance.agent.permissions.schema import Hook, Hooks, Table
from appliance.errors import Invalid, Unavailable
from appliance.files import write_atomically

FILE = f"{PROJECT_FOLDER}/hooks.toml"


class _File(Table, frozen=True):
    hooks: Hooks | list[Hook] = []


class ProjectHooks(Struct, frozen=True):
    workspace: Path
    content: bytes

    @classmethod
    def of(cls, workspace: Path) -> "ProjectHooks":
        path = workspace / FILE
        if path.exists() and not path.is_file():
            raise Invalid(f"{path} is not a plain file")
        return cls(workspace, read_file(path))

    def hooks(self) -> list[Hook]:
        found = parse_toml(self.content, _File, FILE).hooks
        return found.hooks if isinstance(found, Hooks) else found

    def is_trusted(self, home: Path) -> bool:
        return read_file(_mark(home, self.workspace)) == self._digest()

    def trust(self, home: Path) -> None:
        mark = _mark(home, self.workspace)
        try:
            home.mkdir(0o700, parents=True, exist_ok=True)
            mark.parent.mkdir(0o700, exist_ok=True)
            write_atomically(mark, self._digest())
        except OSError as error:
            raise Unavailable(f"cannot write {mark}: {error.strerror}") from None

    def _digest(self) -> bytes:
        return hashlib.sha256(self.content).hexdigest().encode()


def _mark(home: Path, workspace: Path) -> Path:
    return home / "trusted" / hashlib.sha256(os.fsencode(workspace.resolve())).hexdigest()


def revoke(home: Path, workspace: Path) -> None:
    mark = _mark(home, workspace)
    try:
        mark.unlink(missing_ok=True)
    except OSError as error:
        raise Unavailable(f"cannot remove {mark}: {error.strerror}") from None
