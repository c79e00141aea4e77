"""Secrets on a member's own computer, under the system's protection.

Each is one file, written atomically. On Windows it is sealed by DPAPI. On macOS it is sealed with a key in the
Keychain. Elsewhere it is plain, with mode 0600 in a folder of mode 0700.
"""

import os
import sys
from pathlib import Path

from appliance.errors import ApplianceError
from appliance.files import write_atomically

BACKEND = {"win32": "dpapi", "darwin": "keychain"}.get(sys.platform, "file")
SECURITY = "/usr/bin/security"
_SERVICE = "appliance"
_NO_SUCH_ITEM = 44
_ITEM_BYTES = 16
# A key seals one secret and is never used again.
_NONCE = bytes(12)
_CRYPTPROTECT_UI_FORBIDDEN = 1


def keep(path: Path, secret: bytes) -> None:
    """Also makes `path`'s folder, or closes it to other users."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    path.parent.chmod(0o700)
    if sys.platform == "win32":
        write_atomically(path, _dpapi("CryptProtectData", secret, path))
    elif sys.platform == "darwin":
        replaced = _read(path)
        write_atomically(path, _seal_with_keychain(secret))
        _drop_from_keychain(replaced)
    else:
        write_atomically(path, secret)


def fetch(path: Path) -> bytes | None:
    kept = _read(path)
    if kept is None:
        return None
    if sys.platform == "win32":
        return _dpapi("CryptUnprotectData", kept, path)
    if sys.platform == "darwin":
        return _open_with_keychain(kept, path)
    return kept


def forget(path: Path) -> None:
    if sys.platform == "darwin":
        _drop_from_keychain(_read(path))
    path.unlink(missing_ok=True)


def _read(path: Path) -> bytes | None:
    try:
        return path.read_bytes()
    except FileNotFoundError:
        return None


def _unreadable(path: Path) -> ApplianceError:
    return ApplianceError(f"{path} is damaged, or was sealed for another user or computer. Store the secret again.")


def _seal_with_keychain(secret: bytes) -> bytes:
    """The Keychain holds a key, and not the secret, because `security` cuts long lines short."""
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

    item, key = os.urandom(_ITEM_BYTES), os.urandom(32)
    # On standard input, because every user can read a process's arguments.
    _security("-i", typed=f"add-generic-password -s {_SERVICE} -a {item.hex()} -w {key.hex()}\n")
    if _key_of(item) != key:
        raise ApplianceError("The Keychain did not keep the secret. Unlock it with `security unlock-keychain`.")
    return item + AESGCM(key).encrypt(_NONCE, secret, None)


def _open_with_keychain(sealed: bytes, path: Path) -> bytes:
    from cryptography.exceptions import InvalidTag
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

    try:
        return AESGCM(_key_of(sealed[:_ITEM_BYTES])).decrypt(_NONCE, sealed[_ITEM_BYTES:], None)
    except (InvalidTag, ValueError):
        raise _unreadable(path) from None


def _key_of(item: bytes) -> bytes:
    return bytes.fromhex(_security("find-generic-password", "-s", _SERVICE, "-a", item.hex(), "-w"))


def _drop_from_keychain(sealed: bytes | None) -> None:
    if sealed:
        _security("delete-generic-password", "-s", _SERVICE, "-a", sealed[:_ITEM_BYTES].hex())


def _security(*arguments: str, typed: str = "") -> str:
    import subprocess

    done = subprocess.run([SECURITY, *arguments], input=typed, capture_output=True, text=True, check=False)
    if done.returncode not in (0, _NO_SUCH_ITEM):
        raise ApplianceError(f"The Keychain refused: {done.stderr.strip()} Unlock it with `security unlock-keychain`.")
    return done.stdout


if sys.platform == "win32":
    import ctypes

    class _Blob(ctypes.Structure):
        _fields_ = (("size", ctypes.c_uint32), ("data", ctypes.c_void_p))

    def _dpapi(function: str, content: bytes, path: Path) -> bytes:
        buffer = ctypes.create_string_buffer(content)
        given, made = _Blob(len(content), ctypes.addressof(buffer)), _Blob()
        call = getattr(ctypes.WinDLL("crypt32"), function)
        if not call(ctypes.byref(given), None, None, None, None, _CRYPTPROTECT_UI_FORBIDDEN, ctypes.byref(made)):
            raise _unreadable(path)
        try:
            return ctypes.string_at(made.data, made.size)
        finally:
            ctypes.WinDLL("kernel32").LocalFree(ctypes.c_void_p(made.data))
