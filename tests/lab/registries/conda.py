"""A conda-forge channel that serves files by name. It has no index, since the product asks for none."""

import hashlib
import json
import os
import platform
import shutil
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from appliance.install import pins
from tests.lab import addresses, cache, checkout
from tests.lab.commands import LabError, call

_CLIENT_PYTHON = checkout.ROOT / f"daemons/control/client/python/linux-{platform.machine().removeprefix('x86_')}.txt"
_CLIENT = [pins.Pin(path, sha256) for sha256, path in map(str.split, _CLIENT_PYTHON.read_text().splitlines())]
# To serve more, add their pins here.
PACKAGES = sorted({*pins.EDITOR.get(platform.machine(), []), *_CLIENT})


def layer():
    return cache.layer("conda", [PACKAGES, Path(__file__).read_text()], _build)


def _build(directory):
    info = json.loads(call("micromamba", "info", "--json", env=os.environ | {"CONDA_CHANNELS": "conda-forge"}))
    channel = info["channels"][0].rpartition("/")[0]
    site = directory / addresses.CONDA / "conda-forge"
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(partial(_fetch, channel, site), PACKAGES))


def _fetch(channel, site, pin):
    file = site / pin.path
    file.parent.mkdir(parents=True, exist_ok=True)
    with urllib.request.urlopen(f"{channel}/{pin.path}", timeout=120) as source, file.open("wb") as target:
        shutil.copyfileobj(source, target)
    if hashlib.sha256(file.read_bytes()).hexdigest() != pin.sha256:
        raise LabError(f"conda-forge's {pin.path} is not the pinned file")
