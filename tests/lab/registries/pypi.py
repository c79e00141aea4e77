"""A simple index whose links lead to a second host, as the public one's do."""

import hashlib
import re
from collections import defaultdict
from pathlib import Path

from tests.lab import addresses, cache, checkout
from tests.lab.commands import call

PINNED = ["requirements.txt", "requirements-installer.txt"]
# `six` is for workspaces to install; the rest build the project and its dependencies that have no wheel.
UNPINNED = ["six", "pip", "setuptools", "wheel", "hatchling"]
SDKS = ["anthropic==2.25.0", "openai==3.77.0", "google-genai==3.12.0"]
# The served client brings a Python of its own, for which these have other wheels.
CLIENT_PYTHON, CLIENT_COMPILED = "3.13", "cffi|msgspec|pydantic-core|pyyaml|tree-sitter|websockets"


def layer():
    return cache.layer("pypi", [checkout.digest(*PINNED), Path(__file__).read_text()], _build)


def _build(directory):
    files = directory / addresses.PYPI_FILES / "packages"
    # The system's Python picks the wheels, because the lab host runs the same one.
    download = ("/usr/bin/python3", "-m", "pip", "download", "--dest", files)
    for pins in PINNED:
        call(*download, "--no-deps", "--require-hashes", "-r", checkout.ROOT / pins)
    call(*download, *UNPINNED, *SDKS)
    pinned = (checkout.ROOT / PINNED[0]).read_text()
    compiled = re.findall(rf"(?m)^(?:{CLIENT_COMPILED})==\S+", pinned)
    # This one is pinned once for each Python, and pip judges a marker by the Python that runs it.
    compiled += re.findall(r"(?m)^(rpds-py==\S+)(?: ; python_full_version >=.*)? \\$", pinned)
    call(*download, "--no-deps", "--only-binary", ":all:", "--python-version", CLIENT_PYTHON, *compiled)
    write_index(directory)


def write_index(directory):
    files, links = directory / addresses.PYPI_FILES / "packages", defaultdict(list)
    for file in sorted(files.iterdir()):
        digest = hashlib.sha256(file.read_bytes()).hexdigest()
        address = f"https://{addresses.PYPI_FILES}/packages/{file.name}#sha256={digest}"
        links[_project_of(file.name)].append((address, file.name))
    index = directory / addresses.PYPI / "simple"
    _write_page(index, [(f"{project}/", project) for project in links])
    for project, its_links in links.items():
        _write_page(index / project, its_links)


def _project_of(filename):
    return re.sub(r"[-_.]+", "-", re.split(r"-\d", filename)[0]).lower()


def _write_page(folder, links):
    folder.mkdir(parents=True)
    anchors = "".join(f'<a href="{address}">{text}</a><br>\n' for address, text in links)
    (folder / "index.html").write_text(f"<!DOCTYPE html>\n<html><body>\n{anchors}</body></html>\n")
