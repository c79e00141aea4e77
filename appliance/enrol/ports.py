"""The agent's listeners, and keeping the computer's other users out of them."""

import hmac
import os
import re
import socket
import struct
import sys
import tempfile
from base64 import b64decode
from contextlib import suppress
from pathlib import Path

from appliance.wire.codec import peer_pid

LOOPBACK = "127.0.0.1"
SECRET_BYTES = 16
BACKLOG = 256
LONGEST_SOCKET_PATH = 100
GH_SOCKET = "gh.sock"
TEMPORARY_PREFIX = "appliance-gh-"

_BASIC = re.compile(rb"(?im)^proxy-authorization: *basic +([\w+/=]+)")
_SECRET = re.compile(rb"[0-9a-f]{%d}" % (2 * SECRET_BYTES))
_NETLINK_SOCK_DIAG, _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST = 4, 20, 1
_SOL_LOCAL, _LOCAL_PEERPID = 0, 2
_DIAG_UID_AND_INODE = struct.Struct("=80xII")


def listen(port: int) -> socket.socket:
    listener = socket.socket()
    try:
        if sys.platform == "win32":
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_EXCLUSIVEADDRUSE, True)
        else:
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, True)
        listener.bind((LOOPBACK, port))
        listener.listen(BACKLOG)
    except OSError:
        listener.close()
        raise
    return listener


def shows_secret(head: bytes, secret: str) -> bool:
    """As a proxy's password, or wherever a model's client puts its key."""
    if basic := _BASIC.search(head):
        with suppress(ValueError):
            head += b"\n" + b64decode(basic[1])
    return any(hmac.compare_digest(found, secret.encode()) for found in _SECRET.findall(head))


def _holder(near: tuple[str, int], far: tuple[str, int]) -> tuple[int, int] | None:
    """The user and inode of the socket at `near`, if the kernel names them."""
    if sys.platform == "linux":
        with suppress(OSError), socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, _NETLINK_SOCK_DIAG) as kernel:
            request = struct.pack("=BBxxi", socket.AF_INET, socket.IPPROTO_TCP, -1)
            request += struct.pack("!HH16s16s", near[1], far[1], socket.inet_aton(near[0]), socket.inet_aton(far[0]))
            # With the interface, it also finds a socket that is bound to it.
            request += struct.pack("=Iq", socket.if_nametoindex("lo"), -1)
            kernel.send(struct.pack("=IHH8x", 16 + len(request), _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST) + request)
            answer = kernel.recv(4096)
            if struct.unpack_from("=4xH", answer)[0] == _SOCK_DIAG_BY_FAMILY:
                return _DIAG_UID_AND_INODE.unpack_from(answer)
    return None


def is_another_users(peer: tuple[str, int], own: tuple[str, int]) -> bool:
    """Linux can say whose a connection is, so there even a secret that has been given away is of no use."""
    if sys.platform == "linux":
        if found := _holder(peer, own):
            uid, inode = found
            # A socket that its process has closed has no inode, and passes for root's.
            return not inode or uid not in (0, os.getuid())
        # A kernel that knows the listener would know its caller too, if that were the owner's and still there.
        return _holder(own, ("0.0.0.0", 0)) is not None
    return False


def process_at(connection: socket.socket) -> int:
    """The id of the process at a unix socket's other end, or 0."""
    with suppress(OSError):
        if sys.platform == "linux":
            return peer_pid(connection)
        if sys.platform == "darwin":
            return connection.getsockopt(_SOL_LOCAL, _LOCAL_PEERPID)
    return 0


def place_for_gh_socket(folder: Path) -> Path:
    """gh takes no proxy but a unix socket. Its folder is what keeps others out, and its path must be short."""
    if len(os.fsencode(folder / GH_SOCKET)) <= LONGEST_SOCKET_PATH:
        return folder / GH_SOCKET
    return Path(tempfile.mkdtemp(prefix=TEMPORARY_PREFIX, dir=os.environ.get("XDG_RUNTIME_DIR"))) / GH_SOCKET


def remove_gh_socket(path: Path) -> None:
    with suppress(OSError):
        path.unlink(missing_ok=True)
        if path.parent.name.startswith(TEMPORARY_PREFIX):
            path.parent.rmdir()
