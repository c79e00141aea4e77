"""Changes files for a command that Landlock lets change none.

Neither mounts nor Landlock can forbid one name in a writable folder, least of all one that does not exist yet. So
seccomp sends each call that would change a file here, where it is checked against the guard and then done on the
command's behalf. A call that is handed back to the kernel, or that finds a way round, meets Landlock and fails.
"""

import _thread
import ctypes
import errno
import os
import stat
import struct

from . import kernel
from .caller import HERE, Caller, Entry, failure, path_of
from .calls import CALLS, EMPTY_PATH, EXCHANGE, FOLLOW, NO_FOLLOW, REMOVE_FOLDER
from .guard import Guard, within
from .repositories import Repositories

_RECEIVE, _SEND, _ADD_DESCRIPTOR, _SET_FLAGS = 0xC0502100, 0xC0182101, 0x40182103, 0x40082104


class _LeftToLandlock(Exception):
    pass


class Broker:
    def __init__(self, listener: int, guard: Guard, scratch: list[str], repositories: Repositories) -> None:
        self._listener, self._guard, self._scratch = listener, guard, scratch
        self._calls = {kernel.NUMBERS[name]: shape for name, shape in CALLS.items() if name in kernel.NUMBERS}
        self._id = 0
        self._repositories = repositories

    def serve(self) -> None:
        """One call at a time, so that the command cannot move anything between a check and its use."""
        kernel.libc.ioctl(self._listener, ctypes.c_ulong(_SET_FLAGS), ctypes.c_ulong(1))  # Answer on the caller's core.
        while True:
            notice = ctypes.create_string_buffer(80)
            if kernel.libc.ioctl(self._listener, ctypes.c_ulong(_RECEIVE), notice):
                continue
            self._id, thread, _, number, _, _, *given = struct.unpack("QIIiIQ6q", notice.raw)
            family, *shape = self._calls[number]
            caller = Caller(thread)
            try:
                arguments = [given[int(part)] if isinstance(part, str) else part for part in shape]
                getattr(self, f"_{family}")(caller, *arguments)
                if family != "open":
                    self._reply(self._id)
            except _LeftToLandlock:
                self._reply(self._id, proceed=True)
            except Exception as error:
                self._reply(self._id, error=getattr(error, "errno", None) or errno.EINVAL)
            finally:
                caller.close()

    def _reply(self, call: int, value: int = 0, error: int = 0, proceed: bool = False) -> None:
        kernel.libc.ioctl(self._listener, ctypes.c_ulong(_SEND), struct.pack("QqiI", call, value, -error, proceed))

    def _check(self, path: str) -> None:
        if self._guard.covers(path):
            if self._guard.protects(path) and not self._repositories.needs(path):
                raise failure(errno.EROFS)
        elif not any(within(path, folder) for folder in self._scratch):
            raise failure(errno.EROFS)

    def _check_arrival(self, entry: Entry, kind: int) -> None:
        """For a name that is to be made, or moved away."""
        if entry.name in (".", ".."):
            raise failure(errno.EINVAL)
        self._check(entry.path)
        if kind == stat.S_IFLNK and self._guard.forbids_link(entry.path) and not self._repositories.tries(entry):
            raise failure(errno.EROFS)

    def _new(self, caller: Caller, start: int, path: int, kind: int) -> Entry:
        entry = caller.entry(start, caller.string(path))
        if entry.kind:
            raise failure(errno.EEXIST)
        self._check_arrival(entry, kind)
        return entry

    def _open(self, caller: Caller, start: int, path: int, flags: int, mode: int) -> None:
        flags &= 0x7FFFFFFF
        if flags & os.O_TMPFILE == os.O_TMPFILE:
            raise failure(errno.EOPNOTSUPP)
        exclusive = flags & os.O_CREAT and flags & os.O_EXCL
        follow = not (flags & os.O_NOFOLLOW or exclusive)
        entry = caller.entry(start, caller.string(path), follow)
        if follow and entry.kind == stat.S_IFLNK and stat.S_ISREG(os.fstat(held := caller.nameless(entry)).st_mode):
            self._hand_over(self._id, os.open(f"/proc/self/fd/{held}", flags), flags)
            return
        ordinary = entry.kind in (0, stat.S_IFREG, stat.S_IFIFO) and not entry.path.startswith("/proc/")
        if not ordinary or flags & os.O_PATH:
            # An older Landlock does not see a truncation by a call that opens only to read.
            if flags & os.O_TRUNC and flags & 3 not in (os.O_WRONLY, os.O_RDWR):
                raise failure(errno.EACCES)
            raise _LeftToLandlock
        if not entry.kind and not flags & os.O_CREAT:
            raise failure(errno.ENOENT)
        if not entry.kind and self._repositories.is_new_config(entry):
            # libgit2 starts with an empty one. What is handed over cannot fill it.
            caller.lend_umask()
            self._hand_over(self._id, os.open(entry.name, os.O_CREAT | os.O_EXCL, 0o666, dir_fd=entry.folder), flags)
            return
        self._check(entry.path)
        if entry.kind == stat.S_IFIFO and not exclusive:  # Opening one waits for its other end.
            held = os.open(entry.name, os.O_PATH | os.O_NOFOLLOW, dir_fd=entry.folder)
            _thread.start_new_thread(self._open_fifo, (self._id, held, flags))
            return
        if not entry.kind:
            caller.lend_umask()
        opened = os.open(entry.written, flags | os.O_NOFOLLOW, mode & 0o7777, dir_fd=entry.folder)
        self._hand_over(self._id, opened, flags)

    def _open_fifo(self, call: int, held: int, flags: int) -> None:
        try:
            self._hand_over(call, os.open(f"/proc/self/fd/{held}", flags & ~os.O_NOFOLLOW), flags)
        except OSError as error:
            self._reply(call, error=error.errno or errno.EIO)
        finally:
            os.close(held)

    def _hand_over(self, call: int, opened: int, flags: int) -> None:
        request = struct.pack("QIIII", call, 0, opened, 0, flags & os.O_CLOEXEC)
        number = kernel.libc.ioctl(self._listener, ctypes.c_ulong(_ADD_DESCRIPTOR), request)
        os.close(opened)  # Before the reply: a program that is still open for writing cannot be run.
        self._reply(call, max(number, 0), ctypes.get_errno() if number < 0 else 0)

    def _truncate(self, caller: Caller, path: int, length: int) -> None:
        os.truncate(self._existing(caller, HERE, path, 0), length)

    def _mkdir(self, caller: Caller, start: int, path: int, mode: int) -> None:
        entry = caller.entry(start, caller.string(path))
        if entry.kind:
            raise failure(errno.EEXIST)
        caller.lend_umask()
        if not self._repositories.make(entry, mode & 0o7777):
            self._check_arrival(entry, stat.S_IFDIR)
            os.mkdir(entry.name, mode & 0o7777, dir_fd=entry.folder)

    def _mknod(self, caller: Caller, start: int, path: int, mode: int) -> None:
        entry = self._new(caller, start, path, stat.S_IFREG)
        caller.lend_umask()
        os.mknod(entry.written, mode & 0xFFFF, dir_fd=entry.folder)

    def _symlink(self, caller: Caller, target: int, start: int, path: int) -> None:
        entry = self._new(caller, start, path, stat.S_IFLNK)
        os.symlink(caller.string(target), entry.written, dir_fd=entry.folder)

    def _link(self, caller: Caller, start: int, path: int, new_start: int, new_path: int, flags: int) -> None:
        old = caller.entry(start, caller.string(path), follow=bool(flags & FOLLOW))
        new = self._new(caller, new_start, new_path, old.kind)
        try:
            self._check(old.path)
        except OSError:
            raise failure(errno.EXDEV) from None  # Package managers then copy.
        os.link(old.written, new.written, src_dir_fd=old.folder, dst_dir_fd=new.folder, follow_symlinks=False)

    def _unlink(self, caller: Caller, start: int, path: int, flags: int) -> None:
        entry = caller.entry(start, caller.string(path))
        if not entry.kind:
            raise failure(errno.ENOENT)
        if not self._repositories.owns(entry.path):
            self._check(entry.path)
        (os.rmdir if flags & REMOVE_FOLDER else os.unlink)(entry.written, dir_fd=entry.folder)

    def _rename(self, caller: Caller, start: int, path: int, new_start: int, new_path: int, flags: int) -> None:
        old, new = caller.entry(start, caller.string(path)), caller.entry(new_start, caller.string(new_path))
        if not old.kind:
            raise failure(errno.ENOENT)
        self._check_arrival(old, old.kind)
        if not flags and self._repositories.configure(old, new):
            return
        for source, target in ((old, new), (new, old)) if flags & EXCHANGE else ((old, new),):
            self._check_arrival(source, source.kind)
            self._check_arrival(target, source.kind)
            if source.kind == stat.S_IFDIR:
                if self._guard.leads_to_protected(source.path):
                    raise failure(errno.EROFS)
                self._check_contents(source.path, target.path)
        kernel.call("renameat2", old.folder, os.fsencode(old.written), new.folder, os.fsencode(new.written), flags)

    def _check_contents(self, source: str, target: str) -> None:
        with os.scandir(source) as found:
            contents = [(inner.name, inner.is_dir(follow_symlinks=False), inner.is_symlink()) for inner in found]
        for name, is_folder, is_link in contents:
            self._check(f"{source}/{name}")
            self._check(f"{target}/{name}")
            if is_link and self._guard.forbids_link(f"{target}/{name}"):
                raise failure(errno.EROFS)
            if is_folder:
                self._check_contents(f"{source}/{name}", f"{target}/{name}")

    def _existing(self, caller: Caller, start: int, path: int, flags: int, only_mode: bool = False) -> str:
        """Landlock does not see changes of mode, owner or time, so these are never handed back."""
        written = caller.string(path) if path else ""
        if written or (path and not flags & EMPTY_PATH):
            entry = caller.entry(start, written, follow=not flags & NO_FOLLOW)
            held = caller.hold(entry.written, os.O_PATH | os.O_NOFOLLOW, entry.folder)
        else:
            held = caller.descriptor(start)
        if os.fstat(held).st_nlink and not (self._repositories.owns(real := path_of(held)) and only_mode):
            self._check(real)
        return f"/proc/self/fd/{held}"

    def _chmod(self, caller: Caller, start: int, path: int, flags: int, mode: int) -> None:
        os.chmod(self._existing(caller, start, path, flags, only_mode=True), mode & 0o7777)

    def _chown(self, caller: Caller, start: int, path: int, flags: int, user: int, group: int) -> None:
        os.chown(self._existing(caller, start, path, flags), ctypes.c_int(user).value, ctypes.c_int(group).value)

    def _utime(self, caller: Caller, start: int, path: int, flags: int, times: int, unit: int) -> None:
        """`unit` is how many nanoseconds the fractions count in, or 0 if there are none."""
        stated = None
        if times and unit:
            read, read_part, changed, changed_part = struct.unpack("4q", caller.memory(times, 32))
            stated = struct.pack("4q", read, read_part * unit, changed, changed_part * unit)
        elif times:
            read, changed = struct.unpack("2q", caller.memory(times, 16))
            stated = struct.pack("4q", read, 0, changed, 0)
        kernel.call("utimensat", HERE, self._existing(caller, start, path, flags).encode(), stated, 0)
