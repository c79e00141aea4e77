"""The running release as a client. The same release always gives the same bytes, so a copied line stays good.

`python/PLATFORM.txt` pins conda-forge's Python. `micromamba create --dry-run --json --platform PLATFORM -n any
-c conda-forge python=3.13` lists the packages; those with no library that the client loads are left out. So is
ca-certificates, so that the system's own CAs are trusted.
"""

import re
import threading
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from hashlib import sha256
from importlib.metadata import PackageNotFoundError, requires
from pathlib import Path
from urllib.parse import urlsplit

from appliance.errors import Invalid
from appliance.install.distribution import Distribution, data_directory, running_distribution
from appliance.install.host.addresses import why_not_shareable
from appliance.transfer.archive import END, Entry, write_entry

HERE = Path(__file__).parent
_PLAIN = re.compile(r"[\w.:/%~+@\[\]-]*", re.ASCII)
_building = threading.Lock()


def _name(requirement: str) -> str:
    return re.sub(r"[-_.]+", "-", re.split(r"[^\w.-]", requirement)[0]).lower()


def _needed(requirements: Iterable[str]) -> Iterator[str]:
    for name in (_name(each) for each in requirements if "extra ==" not in each):
        yield name
        with suppress(PackageNotFoundError):
            yield from _needed(requires(name) or ())


def _pins(distribution: Distribution) -> str:
    """The base install's part of the pins that the host itself runs on."""
    needed = set(_needed(re.findall(r"(?m)^Requires-Dist: (.*)", distribution.metadata["METADATA"].decode())))
    pins = re.split(r"(?m)^(?=\w)", (data_directory() / "requirements.txt").read_text())
    return "".join(pin for pin in pins if _name(pin) in needed)


def bundle() -> bytes:
    # Or every request that came before the first had finished would build one too.
    with _building:
        return _built()


@cache
def _built() -> bytes:
    distribution = running_distribution()
    wheel = distribution.wheel()
    pins = f"{_pins(distribution)}./{distribution.wheel_name} --hash=sha256:{sha256(wheel).hexdigest()}\n"
    files = {distribution.wheel_name: wheel, "requirements.txt": pins.encode()}
    files |= {path.name: path.read_bytes() for path in sorted((HERE / "python").iterdir())}
    entries = (Entry(name, "file", size=len(content), content=[content]) for name, content in files.items())
    return b"".join(piece for entry in entries for piece in write_entry(entry)) + END


def _plain(address: str) -> str:
    if not _PLAIN.fullmatch(address):
        raise Invalid("the address holds characters that cannot go into a script")
    return address


def curl_options(origin: str) -> str:
    """The local CA is not trusted yet, so a hash vouches for each download in place of TLS."""
    parts = urlsplit(_plain(origin))
    local = f" --noproxy {parts.hostname} --resolve {parts.hostname}:{parts.port or 443}:127.0.0.1"
    return "-fsSk" + local * f".{parts.hostname}".endswith(".localhost")


def _public(channel: str) -> str:
    """Anyone can read a script, and conda's way to sign in to a mirror is a token in its path."""
    if "/t/" not in urlsplit(channel).path and not why_not_shareable(channel):
        return channel
    from rattler import Channel

    return Channel("conda-forge").base_url.rstrip("/")


def script(name: str, origin: str, channel: str) -> bytes:
    values = {
        "ORIGIN": _plain(origin),
        "CURL_OPTIONS": curl_options(origin),
        "CHANNEL": _plain(_public(channel)),
        "BUNDLE_SHA256": sha256(bundle()).hexdigest(),
    }
    return re.sub(r"@([A-Z_0-9]+)@", lambda found: values[found[1]], (HERE / name).read_text()).encode()
