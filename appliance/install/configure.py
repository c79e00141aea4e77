"""Writes what the daemons read at start. The `config` role runs it on the host, from the new release."""

import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import msgspec

from appliance import paths
from appliance.certificates import read_certificate, read_secrets
from appliance.config import Acme, HostConfig, OwnCertificate, load_config
from appliance.errors import Unavailable
from appliance.install import presets
from appliance.install.assets import conda_channel
from appliance.install.host import layout
from appliance.install.host.downloads import trusted_roots
from appliance.install.host.files import write_if_changed
from appliance.install.host.outcome import Outcome, report
from appliance.install.registries import Registry, Web, discover, image_clients
from appliance.install.settings import Settings, front_door


class Request(msgspec.Struct):
    settings: Settings
    pool_bytes: int
    check: bool


def host_config(settings: Settings, pool_bytes: int, registries: dict[str, Registry]) -> HostConfig:
    private = sorted({host for registry in registries.values() for host in registry.private_hosts})
    return HostConfig(
        domain=settings.domain,
        organisations=settings.organisations,
        presets=presets.BUILT_IN | settings.presets | {name: each.patterns for name, each in registries.items()},
        default_presets=settings.default_presets,
        package_indexes={name: each.indexes for name, each in registries.items()},
        package_cache_bytes=settings.package_cache_bytes,
        network=msgspec.structs.replace(settings.network, private_hosts=private),
        limits=settings.limits,
        pool_bytes=pool_bytes,
        record=settings.record,
        model_prices=settings.model_prices,
        conda_channel=conda_channel(settings),
        door=front_door(settings),
        tls=settings.tls,
    )


def check_tls(settings: Settings) -> None:
    """As hostd will read them, so that the daemons are not restarted on files that cannot serve."""
    match settings.tls:
        case OwnCertificate(chain, key):
            read_certificate(Path(chain), Path(key), settings.domain)
        case Acme(secrets=str(path)):
            read_secrets(Path(path))


def configure(request: Request) -> Outcome:
    settings = request.settings
    check_tls(settings)
    roots = trusted_roots(settings.extra_cas)
    clients = image_clients()
    web, previous = Web(settings.network, roots), _previous_config()

    def registry(name: str) -> Registry:
        return discover(name, clients[name], settings.presets.get(name), previous, web)

    with ThreadPoolExecutor() as pool:
        registries = dict(zip(presets.DISCOVERED, pool.map(registry, presets.DISCOVERED), strict=True))
    files = {
        paths.CA_BUNDLE: roots.encode(),
        paths.CONFIG: _pretty(host_config(settings, request.pool_bytes, registries)),
        layout.REMEMBERED_SETTINGS: _pretty(settings),
    }
    changes = [write_if_changed(path, content, check=request.check) for path, content in files.items()]
    return Outcome(any(changes), [note for each in registries.values() for note in each.notes])


def _previous_config() -> HostConfig:
    try:
        return load_config()
    except Unavailable:
        return HostConfig()


def _pretty(value: msgspec.Struct) -> bytes:
    return msgspec.json.format(msgspec.json.encode(value, order="deterministic")) + b"\n"


if __name__ == "__main__":
    report(lambda: configure(msgspec.json.decode(sys.stdin.buffer.read(), type=Request)))
