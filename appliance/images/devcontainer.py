"""devcontainer.json: what is honoured of it, and a sentence for each key that is not."""

import json
import posixpath
import re
from collections.abc import Mapping
from typing import Any, Literal

import msgspec

from appliance.errors import Invalid
from appliance.images.dockerfile import decoded
from appliance.policy.settings import nearest

LABEL = "devcontainer.metadata"
"""An image's own part of the configuration."""
IN_LABEL = f"the image's label {LABEL}"
ON_CREATE = ("onCreateCommand", "updateContentCommand", "postCreateCommand")
ON_START = ("postStartCommand", "postAttachCommand")
MOST_KEYS = 200

Scalar = str | int | float | bool | None
Line = str | list[str]
Step = Line | dict[str, Line] | None

_ISOLATION = "it would weaken the workspace's isolation"
_NOT_HONOURED = {
    **dict.fromkeys(["privileged", "capAdd", "securityOpt", "runArgs", "build.options"], _ISOLATION),
    **dict.fromkeys(["mounts", "workspaceMount"], "nothing of the host's is mounted in a workspace"),
    **dict.fromkeys(
        ["dockerComposeFile", "service", "runServices"],
        "a workspace is one container; give an image or a Dockerfile, and run compose inside it",
    ),
    **dict.fromkeys(
        ["features", "overrideFeatureInstallOrder"], "features are not supported; install them in a Dockerfile"
    ),
    **dict.fromkeys(["portsAttributes", "otherPortsAttributes"], "each port is a private preview until it is shared"),
    **dict.fromkeys(["entrypoint", "overrideCommand"], "the image's own command is not run; use postStartCommand"),
    "initializeCommand": "it would run on the host",
    "secrets": "a workspace holds no credential",
    "hostRequirements": "the workspace's size sets its limits",
    "shutdownAction": "a workspace stops when it is idle",
    "waitFor": "a workspace opens at once, and `ws create` waits for every command",
    "build.cacheFrom": "the organisation's own cache is used",
}
# These describe the file, or ask for what is so anyway.
_MOOT = ("$schema", "name", "id", "init", "updateRemoteUserUID")
_USUAL = {"overrideCommand": True, "shutdownAction": "none"}
_STRING = r'"(?:\\.|[^"\\\n])*"?'
_COMMENT = re.compile(rf"({_STRING})|//[^\n]*|/\*.*?(?:\*/|\Z)", re.DOTALL)
_LAST_COMMA = re.compile(rf"({_STRING})|,(?=\s*[\]}}])")
_VARIABLE = re.compile(r"\$\{([^${}]*)\}")


class Build(msgspec.Struct):
    dockerfile: str = ""
    context: str = ""
    target: str = ""
    args: dict[str, Scalar] = {}


class Editor(msgspec.Struct):
    extensions: list[str] = []
    settings: dict[str, Any] = {}


class Customizations(msgspec.Struct):
    vscode: Editor = msgspec.field(default_factory=Editor)


class Config(msgspec.Struct, rename="camel"):
    image: str = ""
    build: Build = msgspec.field(default_factory=Build)
    container_user: str = ""
    remote_user: str = ""
    container_env: dict[str, Scalar] = {}
    remote_env: dict[str, Scalar] = {}
    forward_ports: list[int | str] = []
    app_port: int | str | list[int | str] = []
    workspace_folder: str = ""
    user_env_probe: Literal["none", "loginShell", "interactiveShell", "loginInteractiveShell"] | None = None
    on_create_command: Step = None
    update_content_command: Step = None
    post_create_command: Step = None
    post_start_command: Step = None
    post_attach_command: Step = None
    customizations: Customizations = msgspec.field(default_factory=Customizations)
    # As older files write them.
    docker_file: str = ""
    context: str = ""
    extensions: list[str] = []
    settings: dict[str, Any] = {}

    @property
    def dockerfile(self) -> str:
        return self.build.dockerfile or self.docker_file

    def step(self, key: str) -> Step:
        found: Step = getattr(self, self.__struct_fields__[self.__struct_encode_fields__.index(key)])
        return found


def load(content: bytes, name: str) -> Any:
    """JSON with comments and trailing commas. They become spaces, so that an error's line is still right."""
    text = decoded(content, name)
    for pattern in (_COMMENT, _LAST_COMMA):
        text = pattern.sub(lambda found: found[1] or re.sub(".", " ", found[0]), text)
    try:
        document = json.loads(text)
        json.dumps(document, ensure_ascii=False, allow_nan=False).encode()
    except json.JSONDecodeError as error:
        raise Invalid(f"{name}, line {error.lineno}: not valid JSON ({error.msg.lower()})") from None
    except (ValueError, RecursionError):
        raise Invalid(f"{name} is nested too deeply, or holds a number or character that JSON has not") from None
    return document


def read(document: Any, name: str) -> tuple[Config, dict[str, str]]:
    """Also each key that is not honoured, with the reason."""
    if not isinstance(document, dict):
        raise Invalid(f"{name} must hold one JSON object")
    stated = {key: value for key, value in document.items() if value is not None}
    try:
        config = msgspec.convert(stated, Config)
    except msgspec.ValidationError as error:
        raise Invalid(f"{name}: {str(error).replace('$.', '')[:300]}") from None
    customizations = stated.get("customizations", {})
    parts: list[tuple[str, dict[str, Any], tuple[str, ...]]] = [
        ("", stated, (*Config.__struct_encode_fields__, *_MOOT)),
        ("build.", stated.get("build", {}), Build.__struct_fields__),
        ("customizations.", customizations, Customizations.__struct_fields__),
        ("customizations.vscode.", customizations.get("vscode", {}), Editor.__struct_fields__),
    ]
    if sum(len(part) for _, part, _ in parts) > MOST_KEYS:
        raise Invalid(f"{name} has over {MOST_KEYS} keys")
    return config, _overridden(config, stated) | {
        (prefix + key)[:80]: _why_not(prefix, key, known)
        for prefix, part, known in parts
        for key, value in part.items()
        if key not in known and value != _USUAL.get(key, False) and value not in ([], {}, "")
    }


def _overridden(config: Config, stated: dict[str, Any]) -> dict[str, str]:
    if config.dockerfile:
        return {"image": "the Dockerfile is built in its place"} if config.image else {}
    return {key: "no Dockerfile is named" for key in ("build", "context") if stated.get(key)}


def _why_not(prefix: str, key: str, known: tuple[str, ...]) -> str:
    if prefix.startswith("customizations"):
        return "only VS Code's extensions and settings are applied"
    guess = nearest(key, [*known, *_NOT_HONOURED])
    return _NOT_HONOURED.get(prefix + key, "there is no such key" + (f"; {guess}" if guess.endswith("?") else ""))


def entries_of(label: str) -> list[Any]:
    """Each is like a devcontainer.json of its own."""
    document = load(label.encode(), IN_LABEL) if label else []
    return (document if isinstance(document, list) else [document])[:MOST_KEYS]


def user_of(configs: list[Config]) -> str:
    """A workspace has one user. A later configuration wins over an earlier one."""
    users = [each.container_user for each in configs] + [each.remote_user for each in configs]
    return next(filter(None, reversed(users)), "")


def build_of(config: Config, path: str, clone: str) -> Build | None:
    """With its paths from the repository's root. `clone` is what `${localWorkspaceFolder}` stood for."""
    if not (dockerfile := config.dockerfile):
        return None

    def placed(relative: str) -> str:
        whole = posixpath.normpath(posixpath.join(posixpath.dirname(path), relative.replace("\\", "/")))
        if f"{whole}/".startswith(f"{clone}/"):
            whole = posixpath.relpath(whole, clone)
        if whole.partition("/")[0] in ("..", "") or "\0" in whole:
            raise Invalid(f"{path}: {relative[:80]!r} is outside the repository")
        return whole

    context = config.build.context or config.context or posixpath.dirname(dockerfile)
    return msgspec.structs.replace(config.build, dockerfile=placed(dockerfile), context=placed(context or "."))


class Variables:
    """The `${...}` of a configuration. There is no local machine, and the host's own variables are never read."""

    def __init__(self, folder: str, identity: str, env: Mapping[str, str]) -> None:
        self.unset: set[str] = set()
        self._env = env
        self._values = {"devcontainerId": identity}
        for side in ("local", "container"):
            self._values[f"{side}WorkspaceFolder"] = folder
            self._values[f"{side}WorkspaceFolderBasename"] = posixpath.basename(folder)
        self._room = 1 << 20

    def _value(self, found: re.Match[str]) -> str:
        kind, _, rest = found[1].partition(":")
        name, has_default, value = rest.partition(":")
        if kind in ("localEnv", "env") and name:
            self.unset |= set() if has_default else {name}
        elif kind == "containerEnv" and name:
            value = self._env.get(name, value)
        else:
            value = self._values.get(found[1], found[0])
        self._room -= len(value)
        if self._room < 0:
            raise Invalid("the variables in devcontainer.json stand for over 1 MB of text")
        return value

    def fill(self, value: Any, depth: int = 0) -> Any:
        if depth > 50:
            raise Invalid("devcontainer.json is nested too deeply")
        if isinstance(value, dict):
            return {key: self.fill(each, depth + 1) for key, each in value.items()}
        if isinstance(value, list):
            return [self.fill(each, depth + 1) for each in value]
        return _VARIABLE.sub(self._value, value) if isinstance(value, str) else value


def as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def ports_of(configs: list[Config]) -> tuple[list[int], list[str]]:
    """The workspace's own ports, and what is written that is none of them."""
    ports, others = set[int](), []
    for config in configs:
        published = config.app_port if isinstance(config.app_port, list) else [config.app_port]
        for each in [*map(str, config.forward_ports), *(str(each).rpartition(":")[2] for each in published)]:
            found = re.fullmatch(r"(?:localhost:|127\.0\.0\.1:)?([0-9]{1,5})", each)
            if found and 0 < int(found[1]) < 1 << 16 and len(ports) < 100:
                ports.add(int(found[1]))
            else:
                others.append(each[:80])
    return sorted(ports), others[:20]
