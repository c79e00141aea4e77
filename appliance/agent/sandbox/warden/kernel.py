"""Landlock and seccomp, called directly."""

import ctypes
import errno
import os
import struct

from .guard import within

libc = ctypes.CDLL(None, use_errno=True)

_X86 = """open 2 creat 85 openat 257 mkdir 83 mkdirat 258 mknod 133 mknodat 259 unlink 87 rmdir 84 unlinkat 263
    rename 82 renameat 264 renameat2 316 link 86 linkat 265 symlink 88 symlinkat 266 truncate 76 chmod 90 fchmod 91
    fchmodat 268 chown 92 fchown 93 lchown 94 fchownat 260 utime 132 utimes 235 futimesat 261 utimensat 280
    setxattr 188 lsetxattr 189 fsetxattr 190 removexattr 197 lremovexattr 198 fremovexattr 199 socket 41 socketpair 53
    add_key 248 request_key 249 keyctl 250 capset 126 seccomp 317 ioctl 16 shmget 29 shmat 30 shmctl 31 semget 64
    semop 65 semctl 66 semtimedop 220 msgget 68 msgsnd 69 msgrcv 70 msgctl 71"""
_ARM = """openat 56 mkdirat 34 mknodat 33 unlinkat 35 renameat 38 renameat2 276 linkat 37 symlinkat 36 truncate 45
    fchmod 52 fchmodat 53 fchownat 54 fchown 55 utimensat 88 setxattr 5 lsetxattr 6 fsetxattr 7 removexattr 14
    lremovexattr 15 fremovexattr 16 socket 198 socketpair 199 add_key 217 request_key 218 keyctl 219 capset 91
    seccomp 277 ioctl 29 msgget 186 msgctl 187 msgrcv 188 msgsnd 189 semget 190 semctl 191 semtimedop 192 semop 193
    shmget 194 shmctl 195 shmat 196"""
_SHARED = """io_uring_setup 425 openat2 437 landlock_create_ruleset 444 landlock_add_rule 445
    landlock_restrict_self 446 fchmodat2 452 setxattrat 463 removexattrat 466 file_setattr 469"""
_ARCHITECTURE, _OWN = {"x86_64": (0xC000003E, _X86), "aarch64": (0xC00000B7, _ARM)}.get(os.uname().machine, (0, ""))
_words = f"{_OWN} {_SHARED}".split()
NUMBERS = dict(zip(_words[::2], map(int, _words[1::2]), strict=True))

_WRITE_FILE, _READ_FILE, _MAKE_SOCKET, _TRUNCATE, _REACH_SOCKET = 1 << 1, 1 << 2, 1 << 9, 1 << 14, 1 << 16
_CHANGE_FOLDERS = sum(1 << bit for bit in range(4, 14))
_SCOPED_SINCE, _SOCKETS_SINCE = 6, 9
_UNIX, _INET, _INET6, _NETLINK = 1, 2, 10, 16
_ALLOW, _NOTIFY, _FAIL = 0x7FFF0000, 0x7FC00000, 0x50000
_EQUAL, _AT_LEAST, _ANY_BIT = 0x15, 0x35, 0x45
_SET_FILE_FLAGS = (0x40086602, 0x401C5820)


def call(name: str, *arguments: int | bytes | None) -> int:
    wide = [ctypes.c_long(argument) if isinstance(argument, int) else argument for argument in arguments]
    result: int = libc.syscall(NUMBERS[name], *wide)
    if result < 0:
        raise OSError(ctypes.get_errno(), f"{name}: {os.strerror(ctypes.get_errno())}")
    return result


def prctl(option: int) -> None:
    if libc.prctl(option, *map(ctypes.c_long, (1, 0, 0, 0))):
        raise OSError(ctypes.get_errno(), "prctl")


def landlock_version() -> int:
    """0 where it cannot be used. The first version's kernels cannot broker a call safely."""
    try:
        version = call("landlock_create_ruleset", None, 0, 1) if _ARCHITECTURE else 0
    except OSError:
        return 0
    return version if version > 1 else 0


def drop_privileges() -> None:
    prctl(38)  # No new privileges.
    call("capset", struct.pack("Ii", 0x20080522, 0), bytes(24))


def _all_but(folder: str, hidden: list[str]) -> list[str]:
    """The fewest paths that cover a folder without what is hidden in it."""
    if folder in hidden:
        return []
    if not (below := [path for path in hidden if within(path, folder)]):
        return [folder]
    try:
        names = os.listdir(folder)
    except OSError:  # A folder that can be passed but not listed.
        names = [path[len(folder) :].lstrip("/").split("/")[0] for path in below]
    return [path for name in names for path in _all_but(f"{folder.rstrip('/')}/{name}", below)]


def restrict(version: int, devices: list[str], brokered: list[str], shown: list[str], hidden: list[str]) -> None:
    """No file may be changed: the broker does that on the command's behalf."""
    writing = _WRITE_FILE | (_TRUNCATE if version > 2 else 0)
    handled = writing | _CHANGE_FOLDERS | (_READ_FILE if hidden else 0)
    handled |= _REACH_SOCKET if version >= _SOCKETS_SINCE else 0
    attributes = struct.pack("QQQ", handled, 0, 3 if version >= _SCOPED_SINCE else 0)
    ruleset = call("landlock_create_ruleset", attributes, len(attributes), 0)
    grants = [(path, writing) for path in devices] + [(path, _MAKE_SOCKET) for path in brokered]
    grants += [(path, _READ_FILE) for top in ("/", *shown) if hidden for path in _all_but(top, hidden)]
    for path, rights in grants:
        try:
            descriptor = os.open(path, os.O_PATH | os.O_NOFOLLOW)
            try:
                call("landlock_add_rule", ruleset, 1, struct.pack("=Qi", rights, descriptor), 0)
            finally:
                os.close(descriptor)
        except OSError:
            continue  # What is not granted stays shut.
    call("landlock_restrict_self", ruleset, 0)


def _step(code: int, value: int, yes: int = 0, no: int = 0) -> bytes:
    return struct.pack("HBBI", code, yes, no, value)


def _answer(verdict: int) -> bytes:
    return _step(0x06, verdict)


def _load(argument: int) -> bytes:
    return _step(0x20, 16 + 8 * argument)


def _when(test: int, value: int, then: bytes) -> bytes:
    return _step(test, value, 0, len(then) // 8) + then


def _one_of(values: "list[int] | tuple[int, ...]", verdict: int, otherwise: int) -> bytes:
    return b"".join(_when(_EQUAL, value, _answer(verdict)) for value in values) + _answer(otherwise)


def filter_calls(version: int, brokered: list[str], network: bool, in_namespaces: bool) -> int:
    """Closes what Landlock does not. Returns the descriptor on which the `brokered` calls arrive."""
    refused = _FAIL | errno.EPERM
    rules = {name: _answer(_NOTIFY) for name in brokered}
    for name, flags in (("open", 1), ("openat", 2)):
        changing = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
        rules[name] = _load(flags) + _when(_ANY_BIT, changing, _answer(_NOTIFY)) + _answer(_ALLOW)
    rules |= {name: _answer(_FAIL | errno.ENOTSUP) for name in NUMBERS if "xattr" in name}
    # Programs fall back from these to calls that the filter can see into.
    absent = ("io_uring_setup", "openat2", "file_setattr", "add_key", "request_key", "keyctl")
    rules |= {name: _answer(_FAIL | errno.ENOSYS) for name in absent}
    rules["ioctl"] = _load(1) + _one_of(_SET_FILE_FLAGS, refused, _ALLOW)
    if not in_namespaces:
        rules |= {name: _answer(refused) for name in NUMBERS if name.startswith(("shm", "sem", "msg"))}
    families = [_NETLINK, _INET, _INET6] if network or in_namespaces else [_NETLINK]
    if version >= _SOCKETS_SINCE or (in_namespaces and (version >= _SCOPED_SINCE or not network)):
        families.append(_UNIX)
    else:  # Only a connected pair is safe: a datagram socket can still send to any address.
        rules["socketpair"] = _load(1) + _step(0x54, 0xF) + _one_of((1, 5), _ALLOW, refused)
    rules["socket"] = _load(0) + _one_of(families, _ALLOW, refused)
    foreign = _answer(_FAIL | errno.ENOSYS)
    program = _step(0x20, 4) + _step(_EQUAL, _ARCHITECTURE, 1) + foreign
    program += _step(0x20, 0) + _when(_AT_LEAST, 0x40000000, foreign)
    program += b"".join(_when(_EQUAL, NUMBERS[name], rule) for name, rule in rules.items() if name in NUMBERS)
    program += _answer(_ALLOW)
    held = ctypes.create_string_buffer(program)
    # With a listener; and once the broker has a call, no signal may restart it, or it would be done twice.
    return call("seccomp", 1, 8 | 32, struct.pack("HP", len(program) // 8, ctypes.addressof(held)))
