"""What is kept for each workspace, and how much of the disk all of it may take."""

import os
import shutil
import threading
import time
from contextlib import suppress
from pathlib import Path

import msgspec

from appliance.config import GIB, MIB
from appliance.files import write_atomically
from appliance.names import checked_id
from appliance.wire.chat import History, Seat

WORKSPACE_BYTES = 256 * MIB
ORGANISATION_BYTES = 8 * GIB
LEFT_FREE = GIB
"""For the record, which shares the disk. Chats also leave at least as much as they hold."""
MOST_MARKS = 200
_MEND = "export and delete some with `appliance chat`"


class Shelf:
    def __init__(self, folder: Path) -> None:
        self.history = folder / "history"
        self._seat = self.history / "seat.json"
        # Beside the history, so that deleting a thread does not take it out of the next label.
        self._marks = folder / "changed"

    @classmethod
    def of(cls, top: Path, org_id: str, workspace_id: str) -> "Shelf":
        return cls(top / checked_id(org_id) / checked_id(workspace_id))

    def label(self, seat: Seat) -> None:
        """A history is listed from its first thread on."""
        if not self._seat.exists():
            write_atomically(self._seat, msgspec.json.encode(seat))

    def _files(self) -> list[os.stat_result]:
        found = []
        with suppress(FileNotFoundError):
            for entry in os.scandir(self.history):
                with suppress(FileNotFoundError):
                    found.append(entry.stat())
        return found

    def size(self) -> int:
        return sum(file.st_size for file in self._files())

    def described(self) -> History | None:
        with suppress(OSError, ValueError):
            seat = msgspec.json.decode(self._seat.read_bytes(), type=Seat)
            return History(seat, self.size(), max(file.st_mtime for file in self._files()))
        return None

    def erase(self) -> None:
        with suppress(FileNotFoundError):
            shutil.rmtree(self.history)

    def erase_if_unused(self) -> None:
        if not self._seat.exists():
            self.erase()

    def mark(self, thread_id: str, seconds: float) -> None:
        """As changing the workspace for so long from now, since there may be several pushes during one command."""
        mark, until = self._marks / thread_id, time.time() + seconds
        if not mark.exists():
            self._marks.mkdir(exist_ok=True)
            for _, oldest in self._marked()[: 1 - MOST_MARKS]:
                (self._marks / oldest).unlink()
            mark.touch()
        # The kernel's own stamp may be some milliseconds behind the clock that a push is timed by.
        os.utime(mark, (until, until))

    def _marked(self) -> list[tuple[float, str]]:
        with suppress(FileNotFoundError):
            return sorted((entry.stat().st_mtime, entry.name) for entry in os.scandir(self._marks))
        return []

    def changed_since(self, since: float) -> list[str]:
        return sorted(thread_id for when, thread_id in self._marked() if when >= since)


class Shelves:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._lock = threading.Lock()
        self._sizes = {
            org.name: {shelf.name: Shelf(shelf).size() for shelf in org.iterdir()} for org in folder.glob("org_*")
        }

    def of(self, org_id: str, workspace_id: str) -> Shelf:
        return Shelf.of(self._folder, org_id, workspace_id)

    def histories(self, org_id: str) -> list[History]:
        found = (Shelf(folder).described() for folder in (self._folder / checked_id(org_id)).glob("*"))
        return [history for history in found if history]

    def erase(self, org_id: str) -> None:
        with suppress(FileNotFoundError):
            shutil.rmtree(self._folder / checked_id(org_id))
        with self._lock:
            self._sizes.pop(org_id, None)

    def measure(self, seat: Seat) -> str:
        """Why its history may not grow, if there is a reason. A history changes only while it has a worker."""
        own, free = self.of(seat.org.id, seat.workspace_id).size(), shutil.disk_usage(self._folder).free
        with self._lock:
            self._sizes.setdefault(seat.org.id, {})[seat.workspace_id] = own
            totals = {org_id: sum(sizes.values()) for org_id, sizes in self._sizes.items()}
        if own >= WORKSPACE_BYTES:
            return f"the chats of {seat.workspace} have reached their limit of {WORKSPACE_BYTES // MIB} MB; {_MEND}"
        if totals[seat.org.id] >= ORGANISATION_BYTES:
            return f"the chats of {seat.org.name} have reached their limit of {ORGANISATION_BYTES // GIB} GB; {_MEND}"
        if free < max(LEFT_FREE, sum(totals.values())):
            return f"the host's disk is nearly full, and the rest is kept for the record; {_MEND}, or tell the operator"
        return ""
