"""The system calls that change files."""

import os

from .caller import HERE

NO_FOLLOW, REMOVE_FOLDER, FOLLOW, EMPTY_PATH = 0x100, 0x200, 0x400, 0x1000
EXCHANGE = 2
_CREATE = os.O_CREAT | os.O_WRONLY | os.O_TRUNC

# Each call as the most general of its family. Text is the position of one of the call's own arguments.
CALLS: dict[str, tuple[str | int | None, ...]] = {
    "open": ("open", HERE, *"012"),
    "creat": ("open", HERE, "0", _CREATE, "1"),
    "openat": ("open", *"0123"),
    "truncate": ("truncate", *"01"),
    "mkdir": ("mkdir", HERE, *"01"),
    "mkdirat": ("mkdir", *"012"),
    "mknod": ("mknod", HERE, *"01"),
    "mknodat": ("mknod", *"012"),
    "unlink": ("unlink", HERE, "0", 0),
    "rmdir": ("unlink", HERE, "0", REMOVE_FOLDER),
    "unlinkat": ("unlink", *"012"),
    "rename": ("rename", HERE, "0", HERE, "1", 0),
    "renameat": ("rename", *"0123", 0),
    "renameat2": ("rename", *"01234"),
    "link": ("link", HERE, "0", HERE, "1", 0),
    "linkat": ("link", *"01234"),
    "symlink": ("symlink", "0", HERE, "1"),
    "symlinkat": ("symlink", *"012"),
    "chmod": ("chmod", HERE, "0", 0, "1"),
    "fchmod": ("chmod", "0", 0, 0, "1"),
    "fchmodat": ("chmod", *"01", 0, "2"),
    "fchmodat2": ("chmod", *"0132"),
    "chown": ("chown", HERE, "0", 0, *"12"),
    "lchown": ("chown", HERE, "0", NO_FOLLOW, *"12"),
    "fchown": ("chown", "0", 0, 0, *"12"),
    "fchownat": ("chown", *"01423"),
    "utime": ("utime", HERE, "0", 0, "1", 0),
    "utimes": ("utime", HERE, "0", 0, "1", 1000),
    "futimesat": ("utime", *"01", 0, "2", 1000),
    "utimensat": ("utime", *"0132", 1),
}
