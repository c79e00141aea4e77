"""apt's indexes, read for the hashes of files. They are signed, so nothing is ever taken out of one."""

import gzip
import lzma
import re
from typing import IO

from appliance.packages.listings import Listed, Listing

LARGEST_INDEX = 512 << 20
_PREFERRED = (".xz", ".gz", "")
_LONGEST_LINE = 1 << 20


def indexes_in(release: bytes, architecture: str) -> dict[str, str]:
    """Each component's list of packages: its path below the suite, and its SHA-256."""
    line = rf"^ ([0-9a-f]{{64}}) +[0-9]+ ([\w./-]*binary-{re.escape(architecture)}/Packages)(\.xz|\.gz|)$"
    found = re.findall(line, release.decode(errors="replace"), re.MULTILINE | re.ASCII)
    found.sort(key=lambda each: -_PREFERRED.index(each[2]))
    best = {stem: (stem + ending, digest) for digest, stem, ending in found if "debian-installer" not in stem}
    return dict(best.values())


def read_index(path: str, file: IO[bytes]) -> Listing:
    """Raises ValueError if it is damaged."""
    opened = lzma.LZMAFile(file) if path.endswith(".xz") else gzip.open(file) if path.endswith(".gz") else file  # noqa: SIM115
    listing: Listing = {}
    filename, digest, size = "", "", 0
    try:
        while True:
            line = opened.readline(_LONGEST_LINE)
            if (size := size + len(line)) > LARGEST_INDEX:
                raise ValueError("it is too large")
            if line.startswith(b"Filename:"):
                filename = line[9:].strip().decode().removeprefix("./")
            elif line.startswith(b"SHA256:"):
                digest = line[7:].strip().decode().lower()
            elif not line.strip():
                if filename and digest:
                    listing[filename] = Listed("", f"sha256:{digest}", None)
                filename = digest = ""
                if not line:
                    return listing
    except (OSError, EOFError, lzma.LZMAError) as error:
        raise ValueError(str(error)) from error
