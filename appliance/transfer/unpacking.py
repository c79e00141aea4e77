"""Writing a download to this machine: into a draft first, and never outside its destination."""

import os
import re
import shutil
import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from secrets import token_hex

from appliance.errors import Conflict, Invalid
from appliance.transfer.archive import Entry

_UNSAFE_ON_WINDOWS = re.compile(
    r'[\x00-\x1f<>:"\\|?*]|[ .](/|$)|(^|/)(con|prn|aux|nul|conin\$|conout\$|(com|lpt)[0-9¹²³]) *([./]|$)', re.IGNORECASE
)
_NEW_FILE = os.O_WRONLY | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0)


def check_name(path: str, windows: bool = os.name == "nt") -> str:
    if windows and _UNSAFE_ON_WINDOWS.search(path):
        raise Invalid(f"Windows cannot hold a file named {path[:200]!r}; rename it, or pack the folder into one file")
    return path


def stays_inside(link: Entry) -> bool:
    """Going up is allowed only first, where it crosses real folders. After a name it could cross another link."""
    parts = [part for part in link.target.split("/") if part not in ("", ".")]
    ups = parts.count("..")
    plain = bool(link.target) and not link.target.startswith("/") and not re.search(r"[\\:]", link.target)
    return plain and parts[:ups] == [".."] * ups and ups <= link.path.count("/")


def _folder_mode(mode: int) -> int:
    # On Windows, 0o700 would set aside the rights that the destination hands down.
    return 0o777 if os.name == "nt" else mode | 0o700


@contextmanager
def _draft(folder: Path) -> Iterator[Path]:
    if not folder.is_dir():
        raise Invalid(f"there is no folder {folder}")
    drafts = folder / f".appliance-download.{token_hex(4)}"
    try:
        drafts.mkdir(_folder_mode(0))
    except PermissionError:
        raise Invalid(f"you may not write to {folder}") from None
    try:
        yield drafts / "draft"
    finally:
        shutil.rmtree(drafts, ignore_errors=True)


def _write(path: Path, content: Iterable[bytes], mode: int, durably: bool) -> None:
    with open(os.open(path, _NEW_FILE, mode | 0o600 * (os.name == "nt")), "wb") as file:  # noqa: PTH123
        file.writelines(content)
        if durably:
            file.flush()
            os.fsync(file.fileno())


def write_file(destination: Path, content: Iterable[bytes], mode: int) -> None:
    if destination.is_dir():
        raise Conflict(f"{destination} is a folder, which a file cannot replace")
    # A stream may lead to a file that the shell has open, which must be added to and not replaced.
    if str(destination).startswith(("/dev/std", "/dev/fd/")) or (destination.exists() and not destination.is_file()):
        with destination.open("ab") as device:
            device.writelines(content)
        return
    destination = destination.resolve()
    before = destination.stat() if destination.exists() else None
    if before and not os.access(destination, os.W_OK):
        raise Conflict(f"you may not write to {destination}")
    with _draft(destination.parent) as draft:
        _write(draft, content, mode, durably=bool(before))
        if before:
            draft.chmod(before.st_mode & 0o777)
            if os.name != "nt" and os.geteuid() == 0:
                os.chown(draft, before.st_uid, before.st_gid)
        draft.replace(destination)


def _fill(draft: Path, entries: Iterable[Entry], skip: Callable[[str], object], replaced: Path | None) -> None:
    """Links come last, so nothing is ever written through one."""
    links: list[Entry] = []
    made = {""}
    for entry in entries:
        path, parent = draft / check_name(entry.path), entry.path.rpartition("/")[0]
        if parent not in made:
            path.parent.mkdir(parents=True, exist_ok=True)
            made.add(parent)
        try:
            if entry.kind == "folder":
                path.mkdir(_folder_mode(entry.mode), exist_ok=True)
            elif entry.kind == "file":
                _write(path, entry.content, entry.mode, bool(replaced and os.path.lexists(replaced / entry.path)))
            elif entry.kind == "link" and stays_inside(entry):
                links.append(entry)
            elif entry.kind == "link":
                skip(f"{entry.path} is a link to {entry.target}, which may lead out of the folder")
            else:
                skip(f"{entry.path} is not a file, a folder or a link")
        except FileExistsError:
            raise Conflict(f"{entry.path} comes twice, perhaps in upper and lower case; rename one") from None
    for link in links:
        path = draft / link.path
        try:
            path.symlink_to(Path(link.target), (path.parent / link.target).is_dir())
        except OSError as error:
            skip(f"{link.path} is a link, which cannot be made here: {error.strerror}")


def _is_real_folder(path: Path) -> bool:
    found = path.lstat()
    junction = getattr(found, "st_reparse_tag", 0) == getattr(stat, "IO_REPARSE_TAG_MOUNT_POINT", None)
    return stat.S_ISDIR(found.st_mode) and not junction


def _moves(draft: Path, destination: Path) -> Iterator[tuple[Path, Path]]:
    waiting = [(draft, destination)]
    while waiting:
        new_folder, old_folder = waiting.pop()
        for new in new_folder.iterdir():
            old = old_folder / new.name
            if not os.path.lexists(old) or not (_is_real_folder(new) or _is_real_folder(old)):
                yield new, old
            elif _is_real_folder(new) and _is_real_folder(old):
                waiting.append((new, old))
            else:
                raise Conflict(f"{old} is a folder on one side, and a file or link on the other; nothing was changed")


def write_folder(destination: Path, entries: Iterable[Entry], mode: int, skip: Callable[[str], object]) -> None:
    """A folder that is there keeps what the download does not replace."""
    merging = destination.is_dir()
    if not merging and os.path.lexists(destination):
        raise Conflict(f"{destination} is there already, and is not a folder")
    with _draft(destination if merging else destination.parent) as draft:
        draft.mkdir(_folder_mode(mode))
        _fill(draft, entries, skip, destination if merging else None)
        for new, old in list(_moves(draft, destination)) if merging else [(draft, destination)]:
            new.replace(old)
