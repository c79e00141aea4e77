"""The thread whose system call is being brokered: its memory, and what its paths really name."""

import errno
import os
import stat

HERE = -100
_MOST_LINKS = 40
_OWN_NAMES = {"/dev/stdin": "/fd/0", "/dev/stdout": "/fd/1", "/dev/stderr": "/fd/2", "/dev/fd": "/fd"}
_OWN_NAMES |= {"/proc/self": "", "/proc/thread-self": ""}


def failure(number: int) -> OSError:
    return OSError(number, os.strerror(number))


def path_of(descriptor: int) -> str:
    """Through /proc, a path can lead into another mount namespace, where the same name means another file."""
    path = os.readlink(f"/proc/self/fd/{descriptor}")
    if not os.path.samestat(os.lstat(path), os.fstat(descriptor)):
        raise failure(errno.EXDEV)
    return path


class Entry:
    """A name in an open folder. What is checked and what is acted on are therefore the same thing."""

    def __init__(self, folder: int, name: str, slash: bool) -> None:
        self.folder, self.name = folder, name
        self.written = name + "/" * slash
        self.path = f"{path_of(folder).rstrip('/')}/{name}"
        try:
            self.kind = stat.S_IFMT(os.stat(name, dir_fd=folder, follow_symlinks=False).st_mode)
        except FileNotFoundError:
            self.kind = 0


class Caller:
    def __init__(self, thread: int) -> None:
        self._proc = f"/proc/{thread}"
        self._held: list[int] = []

    def close(self) -> None:
        for descriptor in self._held:
            os.close(descriptor)

    def hold(self, path: str, flags: int = os.O_PATH, folder: int | None = None) -> int:
        self._held.append(os.open(path, flags, dir_fd=folder))
        return self._held[-1]

    def memory(self, address: int, size: int) -> bytes:
        if not 0 < address < 1 << 63:
            raise failure(errno.EFAULT)
        return os.pread(self.hold(f"{self._proc}/mem", os.O_RDONLY), size, address)

    def string(self, address: int) -> str:
        text, ended, _ = self.memory(address, 4096).partition(b"\0")
        if not ended:
            raise failure(errno.ENAMETOOLONG)
        return os.fsdecode(text)

    def lend_umask(self) -> None:
        status = os.read(self.hold(f"{self._proc}/status", os.O_RDONLY), 256)
        os.umask(int(status.partition(b"\nUmask:")[2].split()[0], 8))

    def descriptor(self, number: int) -> int:
        number = (number + (1 << 31)) % (1 << 32) - (1 << 31)
        try:
            return self.hold(f"{self._proc}/cwd" if number == HERE else f"{self._proc}/fd/{number}")
        except FileNotFoundError:
            raise failure(errno.EBADF) from None

    def nameless(self, entry: Entry) -> int:
        """The file behind one of its own descriptors, as when /dev/stderr is a temporary file."""
        if entry.path != f"{self._proc}/fd/{entry.name}":
            raise failure(errno.EACCES)
        if os.fstat(held := self.descriptor(int(entry.name))).st_nlink:
            raise failure(errno.EACCES)
        return held

    def entry(self, start: int, path: str, follow: bool = False) -> Entry:
        if not path:
            raise failure(errno.ENOENT)
        folder = None if path.startswith("/") else self.descriptor(start)
        for _ in range(_MOST_LINKS):
            if path.startswith(("/dev/", "/proc/")):
                path = next(
                    (
                        self._proc + own + path[len(name) :]
                        for name, own in _OWN_NAMES.items()
                        if f"{path}/".startswith(f"{name}/")
                    ),
                    path,
                )
            above, slash, name = (path.rstrip("/") or "/.").rpartition("/")
            if above or slash or folder is None:
                folder = self.hold(above + slash, os.O_PATH | os.O_DIRECTORY, folder)
            entry = Entry(folder, name, path.endswith("/"))
            if not follow or entry.kind != stat.S_IFLNK:
                return entry
            path = os.readlink(name, dir_fd=folder)
            if path.endswith(" (deleted)") and entry.path.startswith("/proc/"):
                return entry  # That is no path: the descriptor's file has lost its name.
        raise failure(errno.ELOOP)
