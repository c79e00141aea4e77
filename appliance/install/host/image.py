"""Builds the default workspace image. It is named by the digest of all that goes into it."""

import hashlib
import json
import os
import re
import shlex
import shutil
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import urlsplit

from appliance import paths
from appliance.errors import Unavailable
from appliance.install.host import apt_sources
from appliance.install.host.addresses import web_address
from appliance.install.host.apt_sources import APT, Source
from appliance.install.host.clients import Clients, host_clients
from appliance.install.host.commands import SYSTEM_PATH, output_or_none, run
from appliance.install.host.downloads import proxy_variables, trusted_roots
from appliance.install.host.files import links_to, locked, point_link, text_or_empty
from appliance.install.host.layout import DEFAULT_IMAGE
from appliance.install.host.outcome import Outcome
from appliance.install.host.request import Request

_RECIPE = "images/default/"
_UNFINISHED = ".building-"
_CLEAN_ENVIRONMENT = {"PATH": SYSTEM_PATH, "LC_ALL": "C.UTF-8"}
_PIP_DEFAULTS = "from pip._internal.models.index import PyPI as p; print(p.simple_url, p.file_storage_domain)"


@dataclass(frozen=True)
class Inputs:
    sources: list[Source]
    clients: Clients
    # The recipe, with what this host adds to it under files/ and keys/.
    files: dict[str, bytes]

    @property
    def digest(self) -> str:
        listing = {name: hashlib.sha256(content).hexdigest() for name, content in self.files.items()}
        return hashlib.sha256(json.dumps([os.uname().machine, listing], sort_keys=True).encode()).hexdigest()


def ensure_image(request: Request, check: bool) -> Outcome:
    inputs = _gather(request)
    image = paths.IMAGES / inputs.digest
    changed = not (image.is_dir() and links_to(DEFAULT_IMAGE, image.name))
    if changed and not check:
        with locked(paths.IMAGES):
            for abandoned in paths.IMAGES.glob(f"{_UNFINISHED}*"):
                shutil.rmtree(abandoned)
            if not image.is_dir():
                _build(image, inputs, request)
            point_link(DEFAULT_IMAGE, image.name)
    return Outcome(changed, inputs.clients.notes)


def _gather(request: Request) -> Inputs:
    sources = apt_sources.image_sources(request.mirrors)
    # The packages role has fetched apt's lists since the preflight, which may have changed the choice.
    for problem in apt_sources.problems(request.mirrors):
        raise Unavailable(problem)
    clients = host_clients(Path("/"), os.environ, request.mirrors)
    files = {name.removeprefix(_RECIPE): data for name, data in request.data.items() if name.startswith(_RECIPE)}
    files["distribution.sources"] = "\n".join(source.stanza() for source in sources).encode()
    files["files/etc/pip.conf"] = clients.pip_conf().encode()
    files["files/etc/uv/uv.toml"] = clients.uv_toml().encode()
    files["files/etc/npmrc"] = clients.npmrc().encode()
    for number, pem in enumerate(request.extra_cas):
        files[f"files/usr/local/share/ca-certificates/appliance-{number}.crt"] = pem.encode()
    for keyring in _keyrings(sources):
        files[f"keys{keyring}"] = keyring.read_bytes()
    return Inputs(sources, clients, files)


def _keyrings(sources: list[Source]) -> list[Path]:
    """The public keys that these sources are checked against."""
    named = [keyring for source in sources for keyring in source.keyrings]
    if all(source.signed_by or source.trusted for source in sources):
        return named
    return named + [path for path in (APT / "trusted.gpg", *APT.glob("trusted.gpg.d/*")) if path.is_file()]


def _build(image: Path, inputs: Inputs, request: Request) -> None:
    with TemporaryDirectory(prefix=_UNFINISHED, dir=paths.IMAGES) as folder:
        recipe, built = Path(folder, "recipe"), Path(folder, "image")
        for name, content in inputs.files.items():
            (recipe / name).parent.mkdir(parents=True, exist_ok=True)
            (recipe / name).write_bytes(content)
        built.mkdir()
        _bootstrap(recipe, built / "rootfs", inputs.sources, request)
        (built / "image.json").write_bytes(inputs.files["image.json"])
        (built / "clients.json").write_text(json.dumps(_client_addresses(built / "rootfs", inputs), indent=2))
        # dpkg was told not to sync, and a half-written image must never get its name.
        run("sync", "--file-system", built)
        built.rename(image)


def _bootstrap(recipe: Path, rootfs: Path, sources: list[Source], request: Request) -> None:
    # apt runs outside the image, so its logins stay in memory-backed files that the image never holds.
    with TemporaryDirectory(prefix="appliance-image-", dir="/run") as folder:
        logins, roots = Path(folder, "auth.conf"), Path(folder, "roots.crt")
        logins.touch(0o600)
        logins.write_text(_apt_logins(sources), encoding="utf-8")
        roots.write_text(trusted_roots(request.extra_cas), encoding="utf-8")
        hook = f'sh {shlex.quote(str(recipe))}/{{}} "$1"'
        run(
            # In a mount namespace of its own, an interrupted build leaves nothing mounted.
            *("unshare", "--mount", "mmdebstrap", "--mode=root", "--variant=apt", "--format=directory"),
            "--skip=cleanup/apt/lists",
            f"--include={','.join((recipe / 'packages.txt').read_text().split())}",
            f'--aptopt=Dir::Etc::netrc "{logins}"',
            f'--aptopt=Acquire::https::CAInfo "{roots}"',
            '--aptopt=Acquire::Retries "3"',
            '--aptopt=APT::Sandbox::User "root"',
            f"--setup-hook={hook.format('setup.sh')}",
            f"--customize-hook={hook.format('customize.sh')}",
            *(sources[0].suite, rootfs, recipe / "distribution.sources"),
            env=_CLEAN_ENVIRONMENT | _host_proxies() | proxy_variables(request.proxy, request.no_proxy),
            failure="the image could not be built; check that `apt-get update` works on this machine",
        )
    (rootfs / "etc/apt/apt.conf.d/99mmdebstrap").unlink(missing_ok=True)
    # mmdebstrap copied the host's. Each workspace has its own mounted over these.
    for name in ("hostname", "hosts", "resolv.conf", "machine-id"):
        (rootfs / "etc" / name).unlink(missing_ok=True)
        (rootfs / "etc" / name).touch()


def _apt_logins(sources: list[Source]) -> str:
    entries = [
        f"machine {source.address} login {source.login[0]} password {source.login[1]}"
        for source in sources
        if source.login
    ]
    return "\n".join([*entries, *map(text_or_empty, [APT / "auth.conf", *APT.glob("auth.conf.d/*.conf")])]) + "\n"


def _host_proxies() -> dict[str, str]:
    """The way out that the host's own apt takes. It may hold a password, so it travels in the environment."""
    proxies = {name: os.environ[name] for name in ("http_proxy", "https_proxy", "no_proxy") if name in os.environ}
    configured = output_or_none("apt-config", "dump", "--format", "%f %v%n", "Acquire") or ""
    for scheme, url in re.findall(r"^Acquire::(https?)::Proxy (http\S+)$", configured, re.MULTILINE | re.IGNORECASE):
        proxies[f"{scheme.lower()}_proxy"] = url
    if direct := re.findall(r"^Acquire::https?::Proxy::(\S+) DIRECT$", configured, re.MULTILINE | re.IGNORECASE):
        proxies["no_proxy"] = ",".join(filter(None, [proxies.get("no_proxy"), *direct]))
    return proxies


def _client_addresses(rootfs: Path, inputs: Inputs) -> dict[str, list[str]]:
    """Where each client will go, by preset. Unconfigured clients are asked for their own defaults.

    An index ends in a slash, and a place that only serves files does not.
    """

    def ask(*command: str) -> list[str]:
        return run("chroot", rootfs, *command, env=_CLEAN_ENVIRONMENT | {"HOME": "/tmp"}).split()

    pip = inputs.clients.pip
    indexes, stores = pip.get("index-url", []) + pip.get("extra-index-url", []), pip.get("find-links", [])
    if "index-url" not in pip:
        index, store = ask("python3", "-B", "-c", _PIP_DEFAULTS)
        indexes, stores = [index, *indexes], [f"{urlsplit(index).scheme}://{store}", *stores]
    registries = [urls[0] for urls in inputs.clients.npm.values()]
    if "registry" not in inputs.clients.npm:
        registries += ask("npm", "config", "get", "registry", "--no-update-notifier", "--cache=/tmp/npm")
        shutil.rmtree(rootfs / "tmp/npm", ignore_errors=True)
    return {
        "pypi": [f"{web_address(url)}/" for url in indexes] + stores,
        "npm": [f"{web_address(url)}/" for url in dict.fromkeys(registries)],
        "apt": [f"{source.address}/dists/{source.suite}/" for source in inputs.sources],
    }
