"""Changing config.toml, with its comments and layout kept."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
import tomlkit
from tomlkit.exceptions import TOMLKitError

from appliance.agent.config import Config, Endpoint, erase_declined_telemetry, parse_toml, read_file, text_of
from appliance.agent.locks import changing_settings
from appliance.agent.providers import endpoints
from appliance.errors import Invalid, NotFound, Unavailable
from appliance.files import write_atomically
from appliance.policy.settings import nearest

_SWITCHES = {"on": "true", "yes": "true", "off": "false", "no": "false"}


def flattened(config: Config) -> dict[str, Any]:
    def walk(prefix: str, value: Any) -> Iterator[tuple[str, Any]]:
        for name, inner in value.items():
            yield from walk(f"{prefix}{name}.", inner) if isinstance(inner, dict) else [(prefix + name, inner)]

    return dict(walk("", msgspec.to_builtins(config)))


def parse_key(text: str) -> list[str]:
    path = text.strip().lower().replace("-", "_").split(".")
    if path[-1] in ("api_key", "key") or path[-1].endswith("_api_key"):
        raise Invalid("a key is not a setting; save it with `appliance agent config key PROVIDER`")
    if len(path) == 3 and path[0] == "providers":
        path[1], known = text.strip().lower().split(".")[1], list(Endpoint.__struct_fields__)
    else:
        known = [name for name in flattened(Config()) if "." not in name] if len(path) == 1 else []
    if path[-1] not in known:
        raise NotFound(f"there is no setting {text[:80]!r}: {nearest(path[-1], known or list(flattened(Config())))}")
    return path


def _typed(path: list[str], text: str) -> Any:
    owner = Endpoint if len(path) == 3 else Config
    if owner is Endpoint:
        endpoints.check_name(path[1])
        if path[2] == "base_url":
            endpoints.checked_url(path[1], text)
    kind = next(field.type for field in msgspec.structs.fields(owner) if field.name == path[-1])
    listed = isinstance(getattr(owner(), path[-1]), list)
    if kind is bool:
        text = _SWITCHES.get(text.strip().lower(), text)
    try:
        return msgspec.convert(
            [each.strip() for each in text.split(",") if each.strip()] if listed else text.strip(), kind, strict=False
        )
    except msgspec.ValidationError as error:
        raise Invalid(f"{text[:80]!r} is not a value of {'.'.join(path)}: {error}") from None


def change(home: Path, key: str, text: str | None) -> None:
    """None removes the setting."""
    path, file = parse_key(key), home / "config.toml"
    value = None if text is None else _typed(path, text)
    if path == ["telemetry_endpoint"] and value:
        from appliance.agent.telemetry.delivery import checked_endpoint

        checked_endpoint(value)
    try:
        with changing_settings(home, seconds=10):
            document = tomlkit.parse(text_of(read_file(file), file))
            table: Any = document
            for depth, name in enumerate(path[:-1]):
                table = table.setdefault(name, tomlkit.table(is_super_table=not depth))
            if value is None:
                table.pop(path[-1], None)
            else:
                table[path[-1]] = value
            content = tomlkit.dumps(document).encode()
            changed = parse_toml(content, Config, file)
            # It may be a link into the user's dotfiles.
            write_atomically(file.resolve(), content)
            erase_declined_telemetry(changed, home)
    except (TOMLKitError, AttributeError, TypeError) as error:
        raise Invalid(f"{file} cannot be changed until it is mended by hand: {error}") from None
    except OSError as error:
        raise Unavailable(f"cannot write {error.filename or file}: {error.strerror or error}") from None
