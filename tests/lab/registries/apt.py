"""A signed apt repository, filled from the Debian sources that this machine is configured with."""

import hashlib
import os
import platform
import re
from email.utils import formatdate
from pathlib import Path
from urllib.parse import unquote

from tests.lab import addresses, authority, cache, packages
from tests.lab.commands import LabError, call

SUITE = platform.freedesktop_os_release()["VERSION_CODENAME"]
DEBIAN_KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"
STATE = cache.DOWNLOADS / "apt"
ARCHIVES = STATE / "debs"
# This machine's proxy settings apply; its package lists, status and hooks are not touched.
PRIVATE_APT = f"""
Dir::State "{STATE}";
Dir::State::status "{STATE}/status";
Dir::Cache "{STATE}/cache";
Dir::Cache::pkgcache "pkgcache.bin";
Dir::Cache::srcpkgcache "srcpkgcache.bin";
Dir::Etc::sourcelist "{STATE}/sources.list";
Dir::Etc::sourceparts "/dev/null";
APT::Install-Recommends "false";
APT::Sandbox::User "root";
Acquire::GzipIndexes "false";
Acquire::Languages "none";
Acquire::Retries "3";
#clear APT::Update::Post-Invoke;
#clear APT::Update::Post-Invoke-Success;
"""


def layer(keys):
    systems = packages.systems()
    inputs = [systems, keys, SUITE, Path(__file__).read_text()]
    return cache.layer("apt", inputs, lambda directory: _build(directory / addresses.APT, systems, keys))


def _build(site, systems, keys):
    ARCHIVES.mkdir(parents=True, exist_ok=True)
    (STATE / "cache/archives").mkdir(parents=True, exist_ok=True)
    (STATE / "status").touch()
    (STATE / "apt.conf").write_text(PRIVATE_APT)
    (STATE / "sources.list").write_text(_debian_sources())
    _apt("apt-get", "update", "--error-on=any")
    versions = sorted({version for system in systems for version in _resolve(system)})
    _apt("apt-get", "download", *versions, cwd=ARCHIVES)
    _publish(site, versions, keys)


def _debian_sources():
    form = f"deb [signed-by={DEBIAN_KEYRING}] $(REPO_URI) $(RELEASE) main"
    wanted = ("Origin: Debian", "Identifier: Packages", "Component: main")
    listing = ("apt-get", "indextargets", "--format", form, *wanted)
    if not call(*listing):
        call("apt-get", "update")  # apt knows a source's origin only once it has fetched its lists.
    lines = sorted(set(call(*listing).splitlines()))
    if not lines:
        raise LabError("this machine's apt configuration lists no Debian source; the lab is built on Debian")
    return "\n".join(lines) + "\n"


def _apt(tool, *arguments, **options):
    return call(tool, "-c", STATE / "apt.conf", *arguments, **options)


def _resolve(system):
    plan = _apt("apt-get", "install", "--simulate", *system)
    return [f"{name}={version}" for name, version in re.findall(r"^Inst (\S+) \((\S+)", plan, re.MULTILINE)]


def _publish(site, versions, keys):
    downloaded = {tuple(unquote(deb.name).split("_")[:2]): deb for deb in ARCHIVES.glob("*.deb")}
    (site / "pool").mkdir(parents=True)
    stanzas = {}
    for stanza in _apt("apt-cache", "show", *versions).strip().split("\n\n"):
        fields = dict(re.findall(r"^(Package|Version|Filename): (.*)", stanza, re.MULTILINE))
        filename = f"pool/{Path(fields['Filename']).name}"
        if filename not in stanzas:
            os.link(downloaded[fields["Package"], fields["Version"]], site / filename)
            stanzas[filename] = stanza.replace(fields["Filename"], filename)

    architecture = call("dpkg", "--print-architecture").strip()
    index = ("\n\n".join(stanzas.values()) + "\n").encode()
    index_name = f"main/binary-{architecture}/Packages"
    suite = site / "dists" / SUITE
    (suite / index_name).parent.mkdir(parents=True)
    (suite / index_name).write_bytes(index)
    release = (
        f"Origin: Lab\nLabel: Lab\nSuite: {SUITE}\nCodename: {SUITE}\nDate: {formatdate(usegmt=True)}\n"
        f"Architectures: {architecture}\nComponents: main\n"
        f"SHA256:\n {hashlib.sha256(index).hexdigest()} {len(index)} {index_name}\n"
    )
    (suite / "InRelease").write_text(authority.clearsign(keys, release))
