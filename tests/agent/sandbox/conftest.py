import tempfile
from pathlib import Path

import pytest
from msgspec.structs import replace

from appliance.agent.sandbox import ways
from tests.agent.sandbox.site import Site

# The older kernels are this one, of which less is used.
WAYS = {
    "bwrap": ("linux-bwrap", {}),
    "landlock": ("linux-landlock", {}),
    "old-bwrap": ("linux-bwrap", {"landlock": 2}),
    "old-landlock": ("linux-landlock", {"landlock": 2}),
    "mounts": ("linux-bwrap", {"landlock": 0}),
}


@pytest.fixture
def site(monkeypatch):
    # Not in /tmp, which the sandbox replaces, so that everything there would be hidden anyway.
    with tempfile.TemporaryDirectory(dir="/var/tmp") as top:
        yield Site(Path(top), monkeypatch)


@pytest.fixture(params=["bwrap", "landlock"])
def way(request, monkeypatch):
    kind, changes = WAYS[request.param]
    every = ways.candidates
    monkeypatch.setattr(
        ways, "candidates", lambda places: (replace(way, **changes) for way in every(places) if way.kind == kind)
    )
    return request.param
