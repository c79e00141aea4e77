"""The user's own configuration, and the folder that holds the agent's state."""

import os
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import msgspec

from appliance.agent.permissions.schema import AutoReview, Hooks
from appliance.agent.records import Name, Posture, SandboxMode
from appliance.errors import Invalid, Unavailable

LARGEST_FILE = 1 << 20
PROJECT_FOLDER = ".appliance"
TELEMETRY_FOLDER, TELEMETRY_VARIABLE = "telemetry", "APPLIANCE_TELEMETRY"

T = TypeVar("T")
Seconds = Annotated[float, msgspec.Meta(gt=0, le=86400)]


class Endpoint(msgspec.Struct, forbid_unknown_fields=True, kw_only=True):
    api: Literal["anthropic", "openai"] | None = None
    base_url: str | None = None
    api_key_env: Name | None = None
    model: Name | None = None
    context_tokens: Annotated[int, msgspec.Meta(ge=1000)] | None = None
    max_output_tokens: Annotated[int, msgspec.Meta(ge=1)] | None = None


class Config(msgspec.Struct, forbid_unknown_fields=True, kw_only=True):
    provider: Name | None = None
    model: Name | None = None
    providers: dict[str, Endpoint] = {}
    provider_timeout_secs: Seconds = 120
    """How long a provider may be silent."""
    approval_timeout_secs: Seconds = 300
    permission_posture: Posture = "ask"
    allow_shell: bool = True
    sandbox_mode: SandboxMode = "workspace-write"
    sandbox_network: bool = False
    sandbox_writable: list[str] = []
    sandbox_hidden: list[str] = []
    sandbox_env: list[Name] = []
    """Names of the variables that commands get besides the usual ones. `*` stands for any text."""
    sandbox_backend: Literal["local", "opensandbox"] = "local"
    sandbox_url: str = "http://localhost:8080"
    sandbox_image: Name = "python:3.13"
    sandbox_api_key_env: Name = "OPEN_SANDBOX_API_KEY"
    hooks: Hooks = msgspec.field(default_factory=Hooks)
    auto_review: AutoReview = msgspec.field(default_factory=AutoReview)
    telemetry: bool | None = None
    """Unlike None, false outranks the environment."""
    telemetry_endpoint: str = ""


def home() -> Path:
    return Path(os.environ.get("APPLIANCE_HOME") or "~/.appliance").expanduser().absolute()


def read_file(path: Path) -> bytes:
    """One of the user's own files. A missing one is empty."""
    try:
        with path.open("rb") as file:
            return file.read(LARGEST_FILE + 1)
    except (FileNotFoundError, NotADirectoryError):
        return b""
    except OSError as error:
        raise Unavailable(f"cannot read {path}: {error.strerror}") from None


def text_of(content: bytes, name: object) -> str:
    if len(content) > LARGEST_FILE:
        raise Invalid(f"{name} is larger than 1 MB")
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise Invalid(f"{name} is not UTF-8; save it as UTF-8") from None


def checked(found: Any, kind: type[T], name: object) -> T:
    try:
        return msgspec.convert(found, kind)
    except msgspec.ValidationError as error:
        raise Invalid(f"{name}: {error}") from None


def parse_toml(content: bytes, kind: type[T], name: object) -> T:
    try:
        return checked(tomllib.loads(text_of(content, name)), kind, name)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise Invalid(f"{name} is not valid TOML: {error}") from None


def load(folder: Path) -> Config:
    path = folder / "config.toml"
    return parse_toml(read_file(path), Config, path)


def telemetry_is_on(config: Config) -> bool:
    """Either the setting or the variable must say yes, and neither may say anything else."""
    if (variable := os.environ.get(TELEMETRY_VARIABLE)) is None:
        return config.telemetry is True
    return config.telemetry is not False and variable.strip().lower() in ("1", "true", "yes", "on")


def erase_declined_telemetry(config: Config, folder: Path) -> None:
    if config.telemetry is False and (kept := folder / TELEMETRY_FOLDER).is_dir():
        import shutil

        shutil.rmtree(kept)
