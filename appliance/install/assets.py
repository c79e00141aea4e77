"""Third-party files that the appliance serves: xterm.js for the console, and VS Code for workspaces.

The `assets` role runs this on the host, from the new release. A host that cannot fetch them still installs.
"""

import hashlib
import io
import os
import shutil
import sys
import tarfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import urlsplit

import msgspec
from rattler import Channel
from rattler.package_streaming import extract

from appliance import paths
from appliance.install import pins
from appliance.install.host.addresses import web_address
from appliance.install.host.clients import npm_options
from appliance.install.host.commands import run
from appliance.install.host.downloads import trusted_roots
from appliance.install.host.files import links_to, locked, point_link
from appliance.install.host.outcome import Outcome, report
from appliance.install.pins import Pin
from appliance.install.registries import Outside, Web, fetch, image_clients
from appliance.install.settings import Settings

_LARGEST_PACKAGE = 256 << 20
_PATIENCE_SECONDS = 20
# Node's own npm would be mistaken for the image's, and nothing is compiled against these packages.
_EDITOR_PARTS = ("bin/node", "lib/*.so*", "share/code-server", "share/licenses/*")


class Request(msgspec.Struct):
    settings: Settings
    check: bool


def conda_channel(settings: Settings) -> str:
    return settings.mirrors.get("conda") or Channel("conda-forge").base_url.rstrip("/")


def download(pin: Pin, mirrors: list[str], outside: Outside) -> bytes:
    """From the first mirror that has exactly the pinned file."""
    failures = []
    for mirror in mirrors:
        try:
            _, content = fetch(f"{mirror}/{pin.path}", _LARGEST_PACKAGE, outside, [])
            if hashlib.sha256(content).hexdigest() == pin.sha256:
                return content
            raise OSError(f"its {Path(pin.path).name} is not the pinned file")
        except OSError as error:
            failures.append(f"{urlsplit(mirror).hostname}: {getattr(error, 'reason', error)}")
    raise ConnectionError("; ".join(failures))


def ensure(link: Path, wanted: object, fill: Callable[[Path], None], check: bool) -> bool:
    """Points the link at a folder that is named by what is wanted, and appears only once it is whole."""
    folder = link.with_name(f".{link.name}-{hashlib.sha256(repr(wanted).encode()).hexdigest()[:12]}")
    if folder.is_dir() and links_to(link, folder.name):
        return False
    if check:
        return True
    with locked(link.parent):
        # The one in use stays, since editors may be running from it.
        for old in set(link.parent.glob(f".{link.name}-*")) - {folder, link.with_name(link.resolve().name)}:
            shutil.rmtree(old)
        if not folder.is_dir():
            with TemporaryDirectory(prefix=f".{link.name}-", dir=link.parent) as work:
                (draft := Path(work, "draft")).mkdir()
                fill(draft)
                run("chmod", "-R", "u=rwX,go=rX", draft)
                run("sync", "--file-system", draft)
                draft.rename(folder)
        point_link(link, folder.name)
    return True


def fill_terminal(folder: Path, registries: list[str], outside: Outside) -> None:
    for pin, files in pins.XTERM.items():
        with tarfile.open(fileobj=io.BytesIO(download(pin, registries, outside))) as package:
            for member, name in files.items():
                content = package.extractfile(f"package/{member}")
                assert content
                (folder / name).write_bytes(content.read())


def fill_editor(folder: Path, packages: list[Pin], channel: str, outside: Outside) -> None:
    """Each program finds its libraries beside itself, so no path in them needs rewriting."""

    def unpack(pin: Pin) -> None:
        name = Path(pin.path).name.rsplit("-", 2)[0]
        archive, unpacked = folder.with_name(f"{name}.conda"), folder.with_name(name)
        archive.write_bytes(download(pin, [channel], outside))
        extract(archive, unpacked)
        moves = {part: part.relative_to(unpacked) for pattern in _EDITOR_PARTS for part in unpacked.glob(pattern)}
        moves |= dict.fromkeys(unpacked.glob("info/licenses"), Path("share/licenses", name))
        for source, target in moves.items():
            (folder / target).parent.mkdir(parents=True, exist_ok=True)
            source.rename(folder / target)

    with ThreadPoolExecutor(len(packages)) as pool:
        list(pool.map(unpack, packages))


def _npm_registries(settings: Settings) -> Iterator[str]:
    """The host's own may be one that workspaces cannot use. The image's npm has named the default."""
    if "npm" not in settings.mirrors:
        own = npm_options(Path("/"), os.environ)
        yield from filter(None, (web_address(own.get(key, "")) for key in ("@xterm:registry", "registry")))
    yield from (address.rstrip("/") for address in image_clients()["npm"])


def terminal(request: Request, outside: Outside) -> Outcome:
    registries = list(dict.fromkeys(_npm_registries(request.settings)))
    fill = partial(fill_terminal, registries=registries, outside=outside)
    try:
        changed = ensure(paths.ASSETS / "xterm", pins.XTERM, fill, request.check)
        if changed and request.check:
            download([*pins.XTERM][-1], registries, outside)
    except ConnectionError as error:
        return _left_out(f"The console's terminal is left out: xterm.js could not be fetched ({error}).", "npm")
    return Outcome(changed)


def editor(request: Request, outside: Outside) -> Outcome:
    packages, channel = pins.EDITOR.get(machine := os.uname().machine), conda_channel(request.settings)
    if packages is None:
        return Outcome(False, [f"VS Code in the browser is left out: no build of it is pinned for {machine}."])
    fill = partial(fill_editor, packages=packages, channel=channel, outside=outside)
    try:
        changed = ensure(paths.TOOLS / "editor", (packages, _EDITOR_PARTS), fill, request.check)
        # Where nothing can be fetched, nothing would change.
        if changed and request.check:
            download(packages[-1], [channel], outside)
    except ConnectionError as error:
        return _left_out(f"VS Code in the browser is left out: conda-forge could not be used ({error}).", "conda")
    return Outcome(changed)


def _left_out(why: str, mirror: str) -> Outcome:
    return Outcome(False, [f"{why} Install again once it can, or set mirrors.{mirror} in the inventory."])


def main(part: str) -> Outcome:
    request = msgspec.json.decode(sys.stdin.buffer.read(), type=Request)
    web = Web(request.settings.network, trusted_roots(request.settings.extra_cas), _PATIENCE_SECONDS)
    return {"terminal": terminal, "editor": editor}[part](request, web)


if __name__ == "__main__":
    report(lambda: main(sys.argv[1]))
