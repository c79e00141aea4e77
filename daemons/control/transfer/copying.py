"""One transfer: who may, what is recorded, and the path of its bytes. All of it blocks, in a thread of its own."""

import re
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from hashlib import sha256
from itertools import chain
from typing import Any, Literal

from appliance.audit.events import AnyEvent
from appliance.audit.events.transfer import FileTransferred, TransferBegun, TransferEnded
from appliance.errors import ApplianceError, Conflict, Invalid
from appliance.names import new_id
from appliance.transfer.archive import END, Entry, Source, gathered, problem_entry, read_archive, write_entry
from appliance.wire import hostd
from daemons.control.directory import Workspace
from daemons.control.identity.accounts import Caller
from daemons.control.services import Services
from daemons.control.transfer import inside

ASK_SECONDS = 0.5
IDLE_SECONDS = 300
MOST_NAME_BYTES = 64 << 20
"""Of all the files' whole paths, each of which goes into the record."""
_MOST_UNRECORDED = 500
_FOUND = re.compile(r"(file|folder) ([0-9]{1,18}) ([0-7]{1,4}) (.+)", re.DOTALL)


class Transfer:
    def __init__(self, app: Services, caller: Caller, workspace: Workspace, path: str) -> None:
        self.abandoned = False
        self._app, self._caller, self.workspace, self._path = app, caller, workspace, path
        self._journal = app.context.journal
        self._about: dict[str, Any] = {}
        self._unrecorded: list[AnyEvent] = []
        self._under_way: Callable[[str], None] | None = None
        self._files = self._size = self._name_bytes = 0
        self._asked = self._moved = time.monotonic()

    def still(self, moved: bool) -> None:
        now = time.monotonic()
        if self.abandoned:
            raise Conflict("the client went away")
        if moved:
            self._moved = now
        elif now - self._moved > IDLE_SECONDS:
            raise Conflict(f"nothing moved for {IDLE_SECONDS} seconds")
        if now - self._asked >= ASK_SECONDS:
            self._asked = now
            self._app.entrances.require_still(self._caller, self.workspace, "files")

    @contextmanager
    def _running(self, direction: str, script: str, *arguments: str) -> Iterator[inside.Script]:
        self._app.entrances.enter(self._caller, self.workspace, "files")
        about = self._app.context.directory.about(self.workspace, self._caller.name)
        self._about = about | {"transfer": new_id("tra"), "direction": direction}
        self._journal.record([TransferBegun(**self._about, path=self._path, outcome="allow")])
        command = ["sh", "-c", script, "sh", self._path, *arguments]
        request = hostd.Exec(self.workspace.id, self._caller.name, command, {"LC_ALL": "C"})
        try:
            with inside.Script(request, self.still) as running:
                yield running
        except Exception as error:
            self._end(str(error) if isinstance(error, ApplianceError) else "control failed")
            raise
        self._end("")

    def _end(self, problem: str) -> None:
        problem = problem.encode(errors="backslashreplace").decode()
        if self._under_way:
            self._under_way(problem)
        ended = TransferEnded(**self._about, **_outcome(problem), path=self._path, files=self._files, size=self._size)
        with self._journal.change([*self._unrecorded, ended], waits=False):
            pass
        self._journal.settle()

    def _measured(self, path: str, content: Iterable[bytes]) -> Iterator[bytes]:
        digest, size = sha256(), 0
        name = path.encode(errors="surrogateescape").decode(errors="backslashreplace")
        self._name_bytes += len(name.encode())
        if self._name_bytes > MOST_NAME_BYTES:
            raise Invalid(f"the files' paths add up to over {MOST_NAME_BYTES >> 20} MB; pack the folder into one file")
        if len(self._unrecorded) >= _MOST_UNRECORDED:
            self._record()

        def note(problem: str) -> None:
            self._under_way, self._files, self._size = None, self._files + 1, self._size + size
            event = FileTransferred(**self._about, **_outcome(problem), path=name, size=size, sha256=digest.hexdigest())
            self._unrecorded.append(event)

        self._under_way = note
        for piece in content:
            digest.update(piece)
            size += len(piece)
            yield piece
        note("")

    def _record(self) -> None:
        if self._unrecorded:
            self._journal.record(self._unrecorded)
            self._unrecorded = []

    def _recorded(self, pieces: Iterable[bytes]) -> Iterator[bytes]:
        """No file's last byte is passed on before its event is written."""
        for piece in gathered(pieces):
            self._record()
            self.still(True)
            yield piece

    def _repacked(self, entries: Iterable[Entry]) -> Iterator[bytes]:
        """Written afresh, so that what passes is exactly what was measured."""
        for entry in entries:
            if entry.kind == "file":
                entry = entry._replace(content=self._measured(f"{self._path}/{entry.path}", entry.content))
            yield from write_entry(entry)

    def upload(self, body: Iterator[bytes], kind: Literal["file", "folder"], name: str, mode: str) -> dict[str, Any]:
        with self._running("upload", inside.WRITE, kind, name, mode) as script:
            self._path = script.statement()
            if kind == "file":
                script.feed(self._recorded(self._measured(self._path, body)))
            else:
                script.feed(self._recorded(chain(self._repacked(map(_for_upload, read_archive(body))), [END])))
                for _ in body:
                    pass
            script.statement()
            self._app.entrances.require_still(self._caller, self.workspace, "files")
            script.place()
        return {"path": self._path, "files": self._files, "size": self._size}

    def download(self, begin: Callable[[Entry], None], send: Callable[[bytes], None]) -> None:
        with self._running("download", inside.READ) as script:
            if not (found := _FOUND.fullmatch(script.statement())):
                raise Conflict("the workspace's stat does not behave as stat does")
            self._path, size, mode, output = found[4], int(found[2]), int(found[3], 8) & 0o777, script.output()
            if found[1] == "file":
                pieces = self._recorded(self._measured(self._path, Source(output).take(size)))
                # An empty file is whole with its headers, so they too wait for the record.
                first = next(pieces)
                begin(Entry(self._path, "file", mode, size))
                for piece in chain([first], pieces):
                    send(piece)
            else:
                begin(Entry(self._path, "folder", mode))
                self._send_folder(script, output, send)

    def _send_folder(self, script: inside.Script, output: Iterator[bytes], send: Callable[[bytes], None]) -> None:
        problems: list[ApplianceError] = []

        def entries() -> Iterator[Entry]:
            try:
                yield from read_archive(output)
                script.finish()
            except ApplianceError as error:
                problems.append(error)

        for piece in self._recorded(self._repacked(entries())):
            send(piece)
        send(problem_entry(str(problems[0])) if problems else END)
        if problems:
            raise problems[0]


def _outcome(problem: str) -> dict[str, Any]:
    return {"outcome": "error" if problem else "ok", "reason": problem}


def _for_upload(entry: Entry) -> Entry:
    if entry.kind == "other":
        raise Invalid(f"{entry.path[:200]!r} is not a file, a folder or a link")
    return entry._replace(mode=entry.mode | 0o700) if entry.kind == "folder" else entry
