"""What runs in a workspace once it has its image: lifecycle commands, the editor's set-up, and dotfiles."""

import json
import posixpath
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress

import msgspec

from appliance.config import Image
from appliance.errors import ApplianceError
from appliance.images import devcontainer, scripts
from appliance.images.description import CA_VARIABLES, check_environment
from appliance.images.devcontainer import Config, Step
from daemons.control.directory import Workspace
from daemons.control.images.jobs import Ended, Failed, Job, shell

PROBE_SECONDS = 10
EXTENSION_SECONDS = 900
_OURS = re.compile(r"HOME|USER|LOGNAME|SHELL|(?i:(https?|no)_proxy)|APPLIANCE_\w+")


class Applied(msgspec.Struct):
    """What of a dev container lasts beyond its set-up."""

    env: dict[str, str] = {}
    ports: list[int] = []
    folder: str = "."
    """From the home folder, which the next image may have elsewhere."""
    probe: str = "none"
    on_start: list[tuple[str, Step]] = []
    # What is done once, and has not succeeded yet. A rebuild tries it again.
    owes_command: bool = False
    owes_dotfiles: bool = False


def variables_of(configs: list[Config], key: str) -> dict[str, str]:
    stated = {name: value for each in configs for name, value in getattr(each, key).items()}
    return {name: devcontainer.as_text(value) for name, value in stated.items() if value is not None}


def steps_of(configs: list[Config], keys: tuple[str, ...]) -> list[tuple[str, Step]]:
    return [(key, each.step(key)) for key in keys for each in configs if each.step(key)]


def apply(configs: list[Config], image: Image, folder: str, given: Mapping[str, str]) -> tuple[Applied, dict[str, str]]:
    """Also what cannot be honoured. `given` holds the variables that the appliance sets itself."""
    env = variables_of(configs, "container_env") | variables_of(configs, "remote_env")
    ours = [name for name in env if name in given or name in CA_VARIABLES or _OURS.fullmatch(name)]
    named = {f"the variable {name[:80]}": "the appliance sets it" for name in ours}
    unset = (name for each in configs for name, value in each.remote_env.items() if value is None)
    named |= {f"the variable {name[:80]}": "it cannot be unset" for name in unset if name in env or name in image.env}
    env = {name: value for name, value in env.items() if name not in ours}
    if "PATH" in env:
        env["PATH"] = ":".join(dict.fromkeys([*env["PATH"].split(":"), *image.env.get("PATH", "").split(":")]))
    check_environment(env)
    ports, others = devcontainer.ports_of(configs)
    named |= {f"the port {each}": "only a port of the workspace itself can be forwarded" for each in others}
    clone = posixpath.join(image.home, folder)
    stated = posixpath.normpath(configs[-1].workspace_folder or clone) + "/"
    roots = [root for root in (f"{clone}/", f"/workspaces/{folder}/") if stated.startswith(root)]
    if not roots:
        named["workspaceFolder"] = f"the repository is at {clone}"
    probe = next((each.user_env_probe for each in reversed(configs) if each.user_env_probe), "loginInteractiveShell")
    start_in = f"./{folder}/{stated.removeprefix(roots[0]) if roots else ''}".rstrip("/")
    return Applied(env, ports, start_in, probe, steps_of(configs, devcontainer.ON_START)), named


class Steps:
    """A step that fails is noted, and those that do not depend on it are still tried."""

    def __init__(self, job: Job, workspace: Workspace) -> None:
        self._job, self._workspace = job, workspace
        self._env: dict[str, str] = {}
        self.problems: list[str] = []

    @contextmanager
    def trying(self, what: str) -> Iterator[None]:
        try:
            yield
        except Ended:
            raise
        except ApplianceError as error:
            self.problems.append(f"{what} failed: {error}")
            self._job.log.say(self.problems[-1])

    def probe(self, image: Image, kind: str) -> None:
        with suppress(Failed):
            if kind != "none":
                command = scripts.probe(image.shell, kind)
                said = self._job.run(self._workspace, command, answers=True, quiet=True, seconds=PROBE_SECONDS)
                self._env = scripts.probed(said)

    def run_in_order(self, steps: list[tuple[str, Step]], folder: str) -> bool:
        """As the specification has it, nothing runs after one that failed. Return whether all succeeded."""
        before = len(self.problems)
        for key, step in steps:
            self._job.log.say(f"Running {key}")
            with self.trying(key):
                self._job.run(self._workspace, shell(scripts.lifecycle(step, folder)), self._env)
            if len(self.problems) > before:
                return False
        return True

    def run_on_start(self, applied: Applied) -> None:
        if applied.on_start:
            with self.trying(" or ".join(dict.fromkeys(key for key, _ in applied.on_start))):
                self._job.run(self._workspace, shell(scripts.on_start(applied.on_start, applied.folder)), self._env)

    def install_dotfiles(self, command: str) -> None:
        self._job.log.say("Installing your dotfiles")
        self._job.run(self._workspace, shell(scripts.INSTALL_DOTFILES, command), self._env)

    def furnish_editor(self, configs: list[Config], folder: str) -> None:
        """A workspace is of use without these, so a failure is only logged."""
        editors = [editor for each in configs for editor in (each, each.customizations.vscode)]
        settings = {key: value for each in editors for key, value in each.settings.items()}
        listed = dict.fromkeys(name for each in editors for name in each.extensions)
        extensions = [name for name in listed if not name.startswith("-") and f"-{name}" not in listed]
        try:
            if settings:
                self._job.send(
                    self._workspace, shell(scripts.WRITE_SETTINGS), [json.dumps(settings, indent=4).encode()]
                )
            if extensions:
                self._job.log.say(f"Installing VS Code's extensions: {', '.join(extensions)}")
                script = shell(scripts.INSTALL_EXTENSIONS, folder, *extensions)
                self._job.run(self._workspace, script, seconds=EXTENSION_SECONDS)
        except Ended:
            raise
        except ApplianceError as error:
            self._job.log.say(f"Warning: not all of VS Code's extensions and settings are in place: {error}")
