"""Picks the distribution's own entries out of the host's apt sources, and parts address from login."""

import platform
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from email.parser import HeaderParser
from pathlib import Path
from urllib.parse import unquote, urlsplit

from appliance.install.host.addresses import web_address, why_not_shareable
from appliance.install.host.commands import output_or_none
from appliance.install.host.files import text_or_empty

APT = Path("/etc/apt")
_ONE_LINE = re.compile(r"deb\s+(?:\[([^\]]*)\]\s*)?(\S+)\s+(\S+)\s+(.+)")
_POCKETS = ("", "-updates", "-security")
_NO = ("no", "false", "off", "0")


@dataclass(frozen=True)
class Source:
    address: str
    suite: str
    components: tuple[str, ...]
    signed_by: str = ""
    trusted: bool = False
    login: tuple[str, str] | None = field(default=None, repr=False, compare=False)

    @property
    def keyrings(self) -> list[Path]:
        return [Path(word) for word in re.split(r"[\s,]+", self.signed_by) if re.fullmatch(r"/.*\.\w+", word)]

    def stanza(self) -> str:
        fields = {
            "Types": "deb",
            "URIs": self.address,
            "Suites": self.suite,
            "Components": " ".join(self.components),
            "Signed-By": self.signed_by,
            "Trusted": "yes" if self.trusted else "",
        }
        return "".join(f"{name}: {value}\n" for name, value in fields.items() if value)


def host_codename() -> str:
    release = platform.freedesktop_os_release()
    return release.get("UBUNTU_CODENAME") or release.get("DEBIAN_CODENAME") or release.get("VERSION_CODENAME", "")


def image_sources(mirrors: Mapping[str, str]) -> list[Source]:
    return choose(read_sources(APT), _known_releases(), host_codename(), mirrors)


def problems(mirrors: Mapping[str, str]) -> Iterator[str]:
    sources = image_sources(mirrors)
    if not sources:
        yield (
            f"apt has no http or https source for {host_codename() or 'this release'}, so there is nothing "
            "to build the image from: add one, or set mirrors.apt in the inventory."
        )
    for address in dict.fromkeys(source.address for source in sources if source.address not in mirrors.values()):
        if reason := why_not_shareable(address):
            yield (
                f"The apt source on {urlsplit(address).netloc} cannot go into the image, because {reason}: "
                "set mirrors.apt in the inventory to an address that workspaces may see."
            )


def read_sources(apt: Path) -> list[Source]:
    """Every enabled source with a web address, in the order that apt reads them."""
    sources: list[Source] = []
    for file in [apt / "sources.list", *sorted(apt.glob("sources.list.d/*"))]:
        if file.suffix in (".list", ".sources"):
            reader = _one_line_sources if file.suffix == ".list" else _stanza_sources
            sources += reader(text_or_empty(file))
    return sources


def choose(
    sources: list[Source],
    releases: Mapping[tuple[str, str], tuple[str, str]],
    codename: str,
    mirrors: Mapping[str, str],
) -> list[Source]:
    """`releases` gives the origin and codename behind each address and suite that apt has fetched."""
    pockets = [codename + pocket for pocket in _POCKETS]

    def is_the_distributions(source: Source) -> bool:
        origin, name = releases.get((source.address, source.suite), ("", ""))
        return origin in ("Debian", "Ubuntu") and name in pockets and not source.suite.endswith("-proposed")

    chosen = list(filter(is_the_distributions, sources))
    if not any("main" in source.components and not source.suite.endswith(_POCKETS[1:]) for source in chosen):
        # A mirror that signs its own copy has its own origin. Vendors' repositories use the codename too, but
        # are added later than the distribution's and have no pockets.
        named = [source for source in sources if source.suite in pockets and "main" in source.components]
        hosts = {urlsplit(source.address).netloc for source in named if source.suite != codename}
        chosen = [source for source in named if urlsplit(source.address).netloc in hosts] or named[:1]
    if not chosen and "apt" in mirrors:
        chosen = [Source(mirrors["apt"], codename, ("main",))]
    ubuntu = any(origin == "Ubuntu" for origin, _ in releases.values())
    return _merged(_for_image(source, mirrors, ubuntu) for source in chosen)


def _for_image(source: Source, mirrors: Mapping[str, str], ubuntu: bool) -> Source:
    # Debian keeps security updates in an archive of their own; Ubuntu's mirrors carry them.
    if source.suite.endswith("-security"):
        mirror = mirrors.get("apt_security") or (mirrors.get("apt") if ubuntu else None)
    else:
        mirror = mirrors.get("apt")
    if mirror and mirror != source.address:
        source = replace(source, address=mirror, login=None, trusted=False)
    # Ubuntu keeps npm and gh in universe.
    return replace(source, components=(*source.components, "universe")) if ubuntu else source


def _merged(sources: Iterable[Source]) -> list[Source]:
    merged: dict[tuple[str, str], Source] = {}
    for source in sources:
        first = merged.get((source.address, source.suite), source)
        components = tuple(dict.fromkeys(first.components + source.components))
        merged[source.address, source.suite] = replace(first, components=components)
    return list(merged.values())


def _one_line_sources(text: str) -> Iterator[Source]:
    for line in text.splitlines():
        if entry := _ONE_LINE.fullmatch(line.partition("#")[0].strip()):
            options = dict(re.findall(r"([\w-]+)=(\S+)", (entry[1] or "")))
            yield from _sources(entry[2], entry[3], entry[4], options.get("signed-by"), options.get("trusted"))


def _stanza_sources(text: str) -> Iterator[Source]:
    for block in re.split(r"\n\s*\n", re.sub(r"^#.*\n?", "", text, flags=re.MULTILINE)):
        stanza = HeaderParser().parsestr(block.strip())
        if "deb" in stanza.get("Types", "").split() and stanza.get("Enabled", "").strip().lower() not in _NO:
            listed = [stanza.get(name, "") for name in ("URIs", "Suites", "Components")]
            yield from _sources(listed[0], listed[1], listed[2], stanza["Signed-By"], stanza["Trusted"])


def _sources(urls: str, suites: str, components: str, key: str | None, trusted: str | None) -> Iterator[Source]:
    for url in map(_through_mirror_list, urls.split()):
        if address := web_address(url):
            parts = urlsplit(url)
            login = (unquote(parts.username), unquote(parts.password or "")) if parts.username else None
            is_trusted = (trusted or "").strip().lower() in ("yes", "true")
            for suite in suites.split():
                yield Source(address, suite, tuple(components.split()), (key or "").rstrip(), is_trusted, login)


def _through_mirror_list(url: str) -> str:
    """Cloud images name a file that lists their mirrors."""
    if not url.startswith("mirror+file:"):
        return url
    listed = re.search(r"^https?://\S+", text_or_empty(Path(urlsplit(url).path)), re.MULTILINE)
    return listed[0] if listed else url


def _known_releases() -> dict[tuple[str, str], tuple[str, str]]:
    columns = "$(REPO_URI)\t$(RELEASE)\t$(ORIGIN)\t$(CODENAME)"
    listed = output_or_none("apt-get", "indextargets", "--format", columns, "Identifier: Packages") or ""
    rows = [row for line in listed.splitlines() if len(row := line.split("\t")) == 4]
    return {(web_address(_through_mirror_list(row[0])) or "", row[1]): (row[2], row[3]) for row in rows}
