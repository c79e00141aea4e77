"""Layers of programs from conda-forge, for those that Debian lacks or has only in an old version."""

import os
import shutil
from pathlib import Path

from tests.lab import cache
from tests.lab.commands import LabError, call


def layer(kind, pins, dependencies=True, used_at=None):
    """A prefix that holds the pinned packages, with their programs in `bin`.

    Programs that have their prefix compiled in work only once the layer is copied to `used_at`.
    """
    options = [*([] if dependencies else ["--no-deps"]), *(["--relocate-prefix", used_at] if used_at else [])]
    inputs = [pins, options, Path(__file__).read_text()]
    return cache.layer(kind, inputs, lambda directory: _build(directory, kind, [*options, *pins])) / "prefix"


def _build(directory, kind, arguments):
    if not shutil.which("micromamba"):
        raise LabError(
            f"the {kind} layer comes from conda-forge, which needs micromamba. It is one static program: "
            "install it as the mamba project's documentation says, in a folder on root's PATH such as /usr/local/bin"
        )
    # Each kind has its own downloads, so that layers can be built side by side.
    downloads = cache.DOWNLOADS / "conda" / kind
    call(
        *("micromamba", "create", "--yes", "--quiet", "--prefix", directory / "prefix"),
        *("--override-channels", "--channel", "conda-forge", *arguments),
        # With a home of its own it lists no environment in the user's.
        env=os.environ | {"MAMBA_ROOT_PREFIX": str(downloads), "HOME": str(downloads)},
    )
