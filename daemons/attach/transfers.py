"""Following sftp's and scp's streams as they pass, to name the files that they move. Nothing is held up or changed."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from paramiko import Message
from paramiko.sftp import CMD_CLOSE, CMD_DATA, CMD_HANDLE, CMD_OPEN, CMD_READ, CMD_STATUS, CMD_WRITE, SFTP_OK

LONGEST_PATH = 1024
MOST_FOLLOWED = 1024
_HEAD_BYTES = LONGEST_PATH + 16
_SCP_ENTRY = re.compile(rb"([CD])[0-7]{4} ([0-9]{1,20}) (.+)\n")

Moved = Callable[[str, int, int], None]
"""Called with a path, the bytes written to it and the bytes read from it."""


class Watcher(Protocol):
    def inbound(self, data: bytes) -> None: ...

    def outbound(self, data: bytes) -> None: ...

    def close(self) -> None: ...


def watcher_for(kind: str, moved: Moved) -> Watcher | None:
    return Sftp(moved) if kind == "sftp" else Scp(moved) if kind == "scp" else None


def _text(path: bytes) -> str:
    return path[:LONGEST_PATH].decode(errors="backslashreplace")


class _Packets:
    """Gives the start of each length-prefixed packet, and skips the rest."""

    def __init__(self, take: Callable[[int, Message], None]) -> None:
        self._take = take
        self._head, self._skip = b"", 0

    def feed(self, data: bytes) -> None:
        at = 0
        while (at := at + self._skip) < len(data):
            known = len(self._head)
            head = self._head + data[at : at + 4 + _HEAD_BYTES - known]
            whole = 4 + int.from_bytes(head[:4])
            if len(head) < min(whole, 4 + _HEAD_BYTES):
                self._head, self._skip = head, 0
                return
            self._head, self._skip = b"", whole - known
            if whole > 4:
                self._take(head[4], Message(head[5:whole]))
        self._skip = at - len(data)


def _string(message: Message) -> bytes:
    """Or as much of it as the packet's start has."""
    return message.packet.read(message.get_int())


@dataclass
class _File:
    path: str
    written: int = 0
    read: int = 0


class Sftp:
    """Only what the server has confirmed is counted."""

    def __init__(self, moved: Moved) -> None:
        self._moved = moved
        self._requests, self._replies = _Packets(self._request), _Packets(self._reply)
        self._asked: dict[int, tuple[int, bytes, int]] = {}
        self._files: dict[bytes, _File] = {}

    def inbound(self, data: bytes) -> None:
        self._requests.feed(data)

    def outbound(self, data: bytes) -> None:
        self._replies.feed(data)

    def _request(self, kind: int, message: Message) -> None:
        if kind in (CMD_OPEN, CMD_CLOSE, CMD_READ, CMD_WRITE):
            number, subject, _, size = message.get_int(), _string(message), message.get_int64(), message.get_int()
            if len(self._asked) >= 4 * MOST_FOLLOWED:
                del self._asked[next(iter(self._asked))]
            self._asked[number] = (kind, subject, size)

    def _reply(self, kind: int, message: Message) -> None:
        asked, subject, size = self._asked.pop(message.get_int(), (0, b"", 0))
        if (asked, kind) == (CMD_OPEN, CMD_HANDLE):
            if len(self._files) >= MOST_FOLLOWED:
                self._finish(next(iter(self._files)))
            self._files[_string(message)] = _File(_text(subject))
        elif file := self._files.get(subject):
            if (asked, kind) == (CMD_READ, CMD_DATA):
                file.read += message.get_int()
            elif (asked, kind) == (CMD_WRITE, CMD_STATUS) and message.get_int() == SFTP_OK:
                file.written += size
            elif asked == CMD_CLOSE:
                self._finish(subject)

    def _finish(self, handle: bytes) -> None:
        file = self._files.pop(handle)
        self._moved(file.path, file.written, file.read)

    def close(self) -> None:
        for handle in list(self._files):
            self._finish(handle)


class _ScpSource:
    """One direction. The receiver's holds only acknowledgements, in which this finds nothing."""

    def __init__(self, moved: Callable[[str, int], None]) -> None:
        self._moved = moved
        self._line, self._folders = b"", list[bytes]()
        self._path: str | None = None
        self._size = self._left = 0

    def feed(self, data: bytes) -> None:
        at = 0
        while at < len(data):
            if self._path is None:
                end = data.find(b"\n", at) + 1 or len(data)
                self._line = (self._line + data[at:end]).lstrip(b"\0")[:_HEAD_BYTES]
                if data[end - 1 : end] == b"\n":
                    self._entry()
            else:
                end = min(at + self._left, len(data))
                self._left -= end - at
            at = end
            if not self._left:
                self.finish()

    def _entry(self) -> None:
        line, self._line = self._line.removesuffix(b"\n") + b"\n", b""
        if line == b"E\n":
            del self._folders[-1:]
        elif (entry := _SCP_ENTRY.fullmatch(line)) and entry[1] == b"C":
            self._path = _text(self._within(entry[3]))
            self._size = self._left = int(entry[2])
        elif entry and len(self._folders) < MOST_FOLLOWED:
            self._folders.append(self._within(entry[3]))

    def _within(self, name: bytes) -> bytes:
        return b"/".join([*self._folders[-1:], name])[:LONGEST_PATH]

    def finish(self) -> None:
        if self._path is not None:
            self._moved(self._path, self._size - self._left)
            self._path = None


class Scp:
    """Its paths are those that the sender gives, below whatever the command names."""

    def __init__(self, moved: Moved) -> None:
        self._in = _ScpSource(lambda path, size: moved(path, size, 0))
        self._out = _ScpSource(lambda path, size: moved(path, 0, size))

    def inbound(self, data: bytes) -> None:
        self._in.feed(data)

    def outbound(self, data: bytes) -> None:
        self._out.feed(data)

    def close(self) -> None:
        self._in.finish()
        self._out.finish()
