"""`appliance ws cp`."""

import glob
import os
import posixpath
import re
import signal
import stat
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import click

from appliance.cli.client import in_org, stream
from appliance.cli.common import inert, print_json, say
from appliance.cli.exchange import Cut
from appliance.errors import Invalid, Unavailable
from appliance.names import parse_name
from appliance.transfer import packing, unpacking
from appliance.transfer.archive import KIND_HEADER, MODE_HEADER, Entry, read_archive

SHOW_SECONDS = 0.5
_REMOTE = re.compile(r"(?:\[([^/\\:\]]+)\]|([^/\\:]+)):(.*)", re.DOTALL)


class Place(NamedTuple):
    workspace: str | None
    path: str


def parse_place(text: str, windows: bool = os.name == "nt") -> Place:
    """As for scp, a colon before any slash ends a name."""
    found = _REMOTE.fullmatch(text)
    if not found or (windows and re.match("[A-Za-z]:", text)):
        if not text:
            raise Invalid("a path cannot be empty; write . for this folder")
        return Place(None, text)
    try:
        return Place(parse_name(found[1] or found[2], "workspace"), found[3])
    except Invalid as error:
        raise Invalid(f"{error}. For a file here with a colon in its name, write ./{text}") from None


def _skip(why: str) -> None:
    say(f"Skipped: {inert(why)}", err=True)


def watched(pieces: Iterable[bytes]) -> Iterator[bytes]:
    moved, shown = 0, time.monotonic()
    for piece in pieces:
        moved += len(piece)
        if time.monotonic() - shown > SHOW_SECONDS and sys.stderr.isatty():
            shown = time.monotonic()
            click.echo(f"{moved / 1e6:,.0f} MB\r", nl=False, err=True)
        yield piece


def _own_name(path: str) -> str:
    """Empty for `folder/.`, which stands for what is in the folder."""
    name = posixpath.basename(path.rstrip("/"))
    return "" if name in (".", "..") else name


def _route(org: str | None, place: Place, **query: str) -> str:
    return in_org(org, "workspaces", place.workspace or "", "files", path=place.path, **query)


def _upload(source: str, to: Place, org: str | None) -> dict[str, Any]:
    path, name = Path(source), _own_name(os.path.splitdrive(source)[1].replace(os.sep, "/"))
    found = path.stat()
    kind = "folder" if stat.S_ISDIR(found.st_mode) else "file"
    body = packing.read_folder(path, _skip) if kind == "folder" else packing.read_file(path)
    route = _route(org, to, kind=kind, called=name, mode=f"{packing.mode_of(found):03o}")
    with stream("PUT", route, watched(body), {"Content-Type": "application/octet-stream"}) as reply:
        done: dict[str, Any] = reply.json()
    return done | {"path": f"{to.workspace}:{done['path']}"}


def _download(source: Place, to: str, org: str | None) -> dict[str, Any]:
    # The name is the one that was typed. The workspace has no say in it.
    name = source.workspace or "" if source.path.rstrip("/") in ("", "~") else _own_name(source.path)
    path = Path(to, unpacking.check_name(name)) if Path(to).is_dir() else Path(to)
    done: dict[str, Any] = {"path": str(path), "files": 0, "size": 0}

    def counted(entry: Entry) -> Entry:
        done["files"] += entry.kind == "file"
        done["size"] += entry.size
        return entry

    with stream("GET", _route(org, source)) as reply:
        kind, mode, size = (reply.header(each) for each in (KIND_HEADER, MODE_HEADER, "content-length"))
        if kind not in ("file", "folder") or not re.fullmatch("[0-7]{3}", mode):
            raise Unavailable("the answer is not an appliance's; is a proxy in between?")
        try:
            if kind == "folder":
                unpacking.write_folder(path, map(counted, read_archive(watched(reply))), int(mode, 8), _skip)
            elif to.endswith(("/", os.sep)) and not Path(to).is_dir():
                raise Invalid(f"there is no folder {to}")
            else:
                unpacking.write_file(path, watched(reply), int(mode, 8))
                counted(Entry(name, "file", size=int(size) if size.isdecimal() else path.stat().st_size))
        except Cut:
            raise Unavailable(
                "the download was cut, and nothing here was changed. The connection broke, the file shrank, "
                "or your sign-in or file_transfer ended; the record says which"
            ) from None
    return done


def _expanded(pattern: str) -> list[str]:
    """Windows' shells leave wildcards to the program."""
    return glob.glob(pattern.replace("[", "[[]")) or [pattern]  # noqa: PTH207 - it may be absolute


def copy(sources: Sequence[str], destination: str, org: str | None, as_json: bool) -> None:
    places, to = list(map(parse_place, sources)), parse_place(destination)
    if any(bool(place.workspace) == bool(to.workspace) for place in places):
        drives = " ([N]:PATH for a name of one letter)" * (os.name == "nt")
        raise Invalid(f"write one side as NAME:PATH{drives}, and the other as a path on this machine")
    if os.name == "nt" and to.workspace:
        places = [Place(None, path) for place in places for path in _expanded(place.path)]
    if len(places) > 1:
        if not (to.workspace or Path(to.path).is_dir()):
            raise Invalid(f"there is no folder {to.path}, which several sources need")
        to = to._replace(path=posixpath.join(to.path, ".")) if to.workspace else to
    # So that the draft is removed.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    copies = []
    for place in places:
        try:
            done = _upload(place.path, to, org) if to.workspace else _download(place, to.path, org)
        except OSError as error:
            what = f"read {error.filename or place.path}" if to.workspace else f"write to {to.path}"
            raise Invalid(inert(f"cannot {what}: {error.strerror}")) from None
        copies.append(done)
        if not as_json:
            files = f"{done['files']:,} file{'s' * (done['files'] != 1)}"
            say(inert(f"Copied {files}, {done['size']:,} bytes, to {done['path']}"), err=True)
    if as_json:
        print_json(copies)
