"""What a request's path asks for. A registry may lie below any prefix, so a file is known by how its path ends."""

import re
from collections.abc import Set
from typing import NamedTuple
from urllib.parse import unquote, urljoin, urlsplit

from packaging.version import InvalidVersion, Version

from appliance.errors import Invalid
from appliance.packages.names import Release, folded
from appliance.policy.hosts import Host, authority, parse_authority

LONGEST_PATH = 1024
_PATH = re.compile(r"/[\w.~!$&'()*+,=:@%/-]*", re.ASCII)
_AMBIGUOUS = re.compile(r"[^ -~]|[?#;\\%]|(?:^|/)\.\.?(?:/|$)")
_SEMVER = r"[0-9]+\.[0-9]+\.[0-9]+[^/]*"
_NPM_NAME = r"(?P<name>(?:@[^/]+/)?(?P<bare>[^/@][^/]*))"
_TARBALL = re.compile(rf"(?P<index>.*?/){_NPM_NAME}/-/(?:@[^/]+/)?(?P<stem>[^/]+)\.tgz", re.IGNORECASE)
_IN_A_STORE = re.compile(
    rf"(?P<index>.*?/){_NPM_NAME}/(?:download|{_SEMVER})/(?:@[^/]+/)?(?P<stem>(?P=bare)-{_SEMVER})\.tgz", re.IGNORECASE
)
"""Where some mirrors keep the same files."""
_BY_HASH = re.compile(rf"(?P<index>.*?/)download/{_NPM_NAME}/(?P<version>{_SEMVER})/[0-9a-f]{{32,}}")
_EXTENSION = re.compile(
    r"(?:/api|/vscode/asset|/vscode/gallery/publishers)?"
    r"/(?P<publisher>[^/]+)/(?:vsextensions/)?(?P<name>[^/]+)/(?:[a-z0-9]+-[a-z0-9]+/|web/|universal/)?"
    rf"(?P<version>{_SEMVER})/(?:(?:file/)?[^/]+\.vsix|Microsoft\.VisualStudio\.Services\.VSIXPackage|vspackage)",
    re.IGNORECASE,
)
_DEB = re.compile(r"([^_]+)(?:_([^_]+))?(?:_.*)?\.[ud]?deb", re.IGNORECASE)
_DISTRIBUTION = re.compile(r"(.+?)\.(whl|egg|zip|tgz|tbz|txz|tlz|tar(?:\.(?:gz|bz2|xz|lz|lzma))?)", re.IGNORECASE)


class Location(NamedTuple):
    secure: bool
    host: Host
    port: int
    path: str
    """As it is sent."""
    query: str = ""

    @property
    def authority(self) -> str:
        return authority(self.host, None if self.port == (443 if self.secure else 80) else self.port)

    @property
    def target(self) -> str:
        return f"{self.path}?{self.query}" if self.query else self.path

    @property
    def plain_path(self) -> str:
        """As a server may read it, which is how it is judged."""
        return re.sub(r"/+", "/", unquote(unquote(self.path)))

    def __str__(self) -> str:
        return f"{'https' if self.secure else 'http'}://{self.authority}{self.target}"

    def follow(self, link: str) -> "Location | None":
        try:
            return parse_location(urljoin(str(self), link))
        except (ValueError, Invalid):
            return None


def parse_location(url: str) -> Location:
    """For an address from the operator or from a registry. A login in it is dropped."""
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not re.fullmatch(r"[!-~]+", url):
        raise Invalid("it is not a web address")
    host, port = parse_authority(parts.netloc.rpartition("@")[2])
    secure = parts.scheme == "https"
    return Location(secure, host, port or (443 if secure else 80), parts.path or "/", parts.query)


def checked_path(written: str) -> str:
    """A workspace's path, unless a server could take it for another than the one that is judged."""
    if len(written) > LONGEST_PATH:
        raise Invalid(f"a path at a package registry has at most {LONGEST_PATH} characters")
    # apt writes both for a flat repository.
    path = re.sub(r"/(?:\.?/)+", "/", written)
    if not _PATH.fullmatch(path) or _AMBIGUOUS.search(unquote(unquote(path))):
        raise Invalid("the path holds `..`, or a character that no package's address has")
    return path


class PackageFile(NamedTuple):
    release: Release
    filename: str
    prefix: str = ""
    """For npm, the path below which the package is described."""


def _npm_file(path: str) -> PackageFile | None:
    if found := _TARBALL.fullmatch(path) or _IN_A_STORE.fullmatch(path):
        stem, named = found["stem"], f"{found['bare']}-".lower()
        elsewhere = re.search(_SEMVER, stem)
        version = stem[len(named) :] if stem.lower().startswith(named) else elsewhere[0] if elsewhere else ""
    elif found := _BY_HASH.fullmatch(path):
        version = found["version"]
    else:
        return None
    release = Release("npm", found["name"], version.removeprefix("v"))
    return PackageFile(release, path.rpartition("/")[2], found["index"])


def _is_version(text: str) -> bool:
    try:
        Version(text)
    except (InvalidVersion, ValueError):
        return False
    return True


def python_release(filename: str) -> Release | None:
    found = _DISTRIBUTION.fullmatch(filename)
    if not found:
        return None
    stem = found[1]
    if found[2].lower() in ("whl", "egg"):
        name, version = f"{stem}-".split("-")[:2]
    else:
        # In an old source archive, the name and the version may both hold hyphens.
        splits = [(stem[: each.start()], stem[each.end() :]) for each in re.finditer(r"-(?=v?[0-9])", stem)]
        name, version = next((each for each in splits if _is_version(each[1])), splits[0] if splits else (stem, ""))
    return Release("pypi", folded(name), version)


def identify(registries: Set[str], location: Location) -> PackageFile | None:
    """The file of a package that this is, at a host that serves these registries."""
    path = location.plain_path.rstrip("/ ")
    filename = path.rpartition("/")[2]
    if "npm" in registries and (file := _npm_file(path)):
        return file
    if "apt" in registries and (deb := _DEB.fullmatch(filename)):
        return PackageFile(Release("apt", deb[1].lower(), deb[2] or ""), filename)
    if "open-vsx" in registries and (found := _EXTENSION.fullmatch(path)):
        return PackageFile(Release("open-vsx", f"{found['publisher']}.{found['name']}", found["version"]), filename)
    apts_own = "apt" in registries and re.search(r"/(?:pool/.*_|dists/.*/dep11/).*\.tar\.\w+$", path)
    if "pypi" in registries and not apts_own and (release := python_release(filename)):
        return PackageFile(release, filename)
    return None
