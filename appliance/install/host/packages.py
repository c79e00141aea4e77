"""Installs the apt packages that are missing, and touches no others."""

import os
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

from appliance.install.host.commands import output_or_none, run
from appliance.install.host.downloads import proxy_variables, trusted_roots
from appliance.install.host.outcome import Outcome
from appliance.install.host.request import Request

# A new cloud machine is often busy with its own first updates.
_APT_GET = ("apt-get", "--quiet", "--yes", "-o", "DPkg::Lock::Timeout=300", "-o", "Acquire::Retries=3")
_UNATTENDED = {"DEBIAN_FRONTEND": "noninteractive", "NEEDRESTART_SUSPEND": "1"}


def missing_packages(wanted: list[str], dpkg_listing: str, has_runc: bool) -> list[str]:
    installed = {line.split()[1] for line in dpkg_listing.splitlines() if line.startswith("installed ")}
    # Docker's containerd.io brings its own runc, and installing the distribution's would remove Docker.
    return [name for name in wanted if name not in installed and not (name == "runc" and has_runc)]


def ensure_packages(request: Request, check: bool, *wanted: str) -> Outcome:
    listing = output_or_none("dpkg-query", "--show", "--showformat=${db:Status-Status} ${Package}\n") or ""
    missing = missing_packages(list(wanted), listing, has_runc=shutil.which("runc") is not None)
    # The image's sources are chosen by what apt's lists say of them.
    has_lists = any(Path("/var/lib/apt/lists").glob("*Release"))
    if check or (has_lists and not missing):
        return Outcome(changed=bool(missing))
    env = dict(os.environ) | _UNATTENDED | proxy_variables(request.proxy, request.no_proxy)
    with TemporaryDirectory() as folder:
        options: list[str] = []
        if request.extra_cas:
            Path(folder).chmod(0o755)
            Path(folder, "roots.crt").write_text(trusted_roots(request.extra_cas), encoding="utf-8")
            options = ["-o", f"Acquire::https::CAInfo={folder}/roots.crt"]
        # One broken third-party source fails the update, though all that we need may have been fetched.
        output_or_none(*_APT_GET, *options, "update", env=env)
        if any(Path("/var/lib/dpkg/updates").glob("*")):
            # An interrupted run left dpkg half-way. If another is at work instead, apt waits for it below.
            output_or_none("dpkg", "--configure", "--pending", env=env)
        run(
            *(*_APT_GET, *options, "install", "--no-install-recommends", "--no-remove", "--fix-broken", *missing),
            env=env,
            failure=f"apt could not install {', '.join(missing)}; check that `apt-get update` works here",
        )
    return Outcome(changed=bool(missing))
