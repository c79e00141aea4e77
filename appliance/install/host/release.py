"""Builds a release in a folder of its own, then points `current` at it."""

import os
import shutil
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from appliance.install.host.commands import run
from appliance.install.host.downloads import proxy_variables, trusted_roots
from appliance.install.host.files import links_to, locked, point_link, text_or_empty
from appliance.install.host.layout import CURRENT, RELEASES
from appliance.install.host.outcome import Outcome
from appliance.install.host.request import Request
from appliance.install.host.virtualenv import create_virtualenv, install_pins, pip_install

# A virtual environment cannot be moved, so it is built in place and marked once whole. The mark names the
# Python that it was built on, since an upgrade of the distribution leaves it unusable.
_MARK = "complete"
_THIS_PYTHON = f"python{sys.version_info.major}.{sys.version_info.minor}\n"


def ensure_release(request: Request, check: bool) -> Outcome:
    release, target = RELEASES / request.release, f"releases/{request.release}"
    if _is_whole(release) and links_to(CURRENT, target):
        return Outcome(changed=False)
    if check:
        return Outcome(changed=True)
    with locked(RELEASES):
        if not _is_whole(release):
            _build(release, request)
        before = CURRENT.resolve()
        point_link(CURRENT, target)
        # The release before stays: its daemons are still running, and perhaps this installer too.
        for old in set(RELEASES.resolve().iterdir()) - {release.resolve(), before}:
            shutil.rmtree(old)
    return Outcome(changed=True)


def _is_whole(release: Path) -> bool:
    return text_or_empty(release / _MARK) == _THIS_PYTHON


def _build(release: Path, request: Request) -> None:
    with TemporaryDirectory() as folder:
        work = Path(folder)
        env = dict(os.environ) | proxy_variables(request.proxy, request.no_proxy)
        if request.extra_cas:
            (work / "roots.crt").write_text(trusted_roots(request.extra_cas), encoding="utf-8")
            env["PIP_CERT"] = str(work / "roots.crt")
        if "pip" in request.mirrors:
            env["PIP_INDEX_URL"] = request.mirrors["pip"]
            if request.mirrors["pip"].startswith("http://"):
                env["PIP_TRUSTED_HOST"] = request.mirrors["pip"].split("/")[2]
        create_virtualenv(release, env)
        # The first list has the tools that build what the second takes from source.
        for name in ("requirements-installer.txt", "requirements.txt"):
            (work / name).write_bytes(request.data[name])
            install_pins(release, work / name, env)
        (work / request.wheel_name).write_bytes(request.wheel)
        pip_install(release, "--no-index", work / request.wheel_name, env=env, failure="pip refused our wheel")
    # The daemons cannot write bytecode here. Libraries' own tests are a third of the work and never run.
    never_run = r"/site-packages/(ansible_test|setuptools|.*/tests?)/"
    run(release / "bin" / "python", "-I", "-m", "compileall", "-q", "-j0", "-x", never_run, release / "lib")
    run("sync", "--file-system", release)
    (release / _MARK).write_text(_THIS_PYTHON)
