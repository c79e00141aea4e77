"""The places on this computer that tools and commands may not see, or may not change."""

import os
import sys
from collections.abc import Iterable, Sequence
from itertools import takewhile
from pathlib import Path

from msgspec import Struct

from appliance.agent.config import PROJECT_FOLDER, Config
from appliance.agent.sandbox import repository
from appliance.agent.sandbox.warden.guard import Guard, within
from appliance.errors import Invalid

_CREDENTIALS = """
    .ssh .gnupg .aws .azure .kube .docker .oci .netrc _netrc .git-credentials .npmrc .pypirc .pgpass .my.cnf
    .vault-token .password-store .terraform.d/credentials.tfrc.json .cargo/credentials .cargo/credentials.toml
    .gem/credentials .m2/settings.xml .gradle/gradle.properties .cache/huggingface/token .local/share/keyrings
    .local/share/kwalletd .pki .mozilla .claude .claude.json .codex .gemini .appliance .Xauthority .bash_history
    .zsh_history .colima .lima .orbstack .1password Library/Keychains Library/Cookies
"""
_CONFIGURED_CREDENTIALS = "appliance gh glab-cli hub gcloud doctl op rclone sops git/credentials containers/auth.json"
# Each command, and each search, starts code from here outside the sandbox.
_INSTALLATION = (Path(__file__).parents[2], Path(sys.prefix), Path(sys.base_prefix))
_BROWSERS = "google-chrome chromium BraveSoftware microsoft-edge"


def real(path: str | Path) -> str:
    return Path(os.path.realpath(path)).as_posix()


def _with_links(path: Path) -> list[str]:
    """Where a path leads, and each link on the way there, since replacing one would lead it elsewhere."""
    found = [real(path)]
    waiting = [] if found[0] == path.as_posix() else [path, *path.parents]
    for step in waiting:
        link = Path(real(step.parent), step.name)
        if os.path.islink(link) and link.as_posix() not in found[1:]:  # noqa: PTH114
            found.append(link.as_posix())
            target = link.parent / link.readlink()
            waiting += [target, *target.parents]
    return found


def _configured(paths: Iterable[str], key: str) -> list[Path]:
    found = [Path(os.path.expanduser(path)) for path in paths]  # noqa: PTH111
    if bad := [path for path in found if not path.is_absolute() or "\0" in str(path)]:
        raise Invalid(f"{key} has {bad[0]}; give a path that starts with / or ~/")
    return found


def _credentials() -> list[Path]:
    from appliance.cli.sign_in import folder as sign_in_folder

    home = Path.home()
    configuration = {home / ".config", Path(os.environ.get("XDG_CONFIG_HOME") or home / ".config")}
    moved = ("GNUPGHOME", "AWS_SHARED_CREDENTIALS_FILE", "GOOGLE_APPLICATION_CREDENTIALS", "KUBECONFIG", "XAUTHORITY")
    return [
        sign_in_folder(),
        *(home / name for name in _CREDENTIALS.split()),
        *(top / name for top in configuration for name in f"{_CONFIGURED_CREDENTIALS} {_BROWSERS}".split()),
        *(Path(path) for name in moved for path in os.environ.get(name, "").split(os.pathsep) if path[:1] == "/"),
    ]


class Places(Struct, frozen=True):
    root: str
    home: str
    hidden: tuple[str, ...]
    links_to_hidden: tuple[str, ...]
    writable: tuple[str, ...]
    """Besides the workspace."""

    @classmethod
    def find(cls, root: Path, config: Config, home: Path) -> "Places":
        top = real(root)
        if not Path(top).is_dir():
            raise Invalid(f"the workspace {root} is not a folder")
        secret = [home, *_credentials(), *_configured(config.sandbox_hidden, "sandbox_hidden")]
        ways = [_with_links(path) for path in secret]
        if any(way[0] == top for way in ways):
            raise Invalid(f"{root} holds credentials, so it cannot be a workspace")
        hidden = {way[0] for way in ways} - {"/dev/null"}
        writable = map(real, _configured(config.sandbox_writable, "sandbox_writable"))
        return cls(
            top, real(home), tuple(sorted(hidden)), tuple(link for way in ways for link in way[1:]), tuple(writable)
        )

    def hides(self, path: str) -> bool:
        """Whoever works in a folder inside a hidden one has chosen to show that much."""
        fold = str if sys.platform == "linux" else str.casefold
        above = [hidden for hidden in self.hidden if within(fold(path), fold(hidden))]
        return any(not (within(path, self.root) and within(self.root, hidden)) for hidden in above)

    def guard(self, protected: tuple[str, ...] = (), made: Sequence[str] = ()) -> Guard:
        """As things stand now, since the user may change a repository between two commands.

        The git folders that commands `made` are still protected by their names, but for what the broker allows.
        """
        root = Path(self.root)
        git = repository.inspect(root)
        folders = [path for path in (*git.writable, *self.writable) if not self.hides(path)]
        writable = [self.root, *(path for path in folders if not within(path, self.root) and Path(path).is_dir())]
        globs = [glob.rstrip("/") for glob in protected]
        controls = [root / PROJECT_FOLDER, *_INSTALLATION]
        controls += [path for path in git.controls if path.parent.as_posix() not in made]
        fixed = {*self.hidden, *self.links_to_hidden, *(way for path in controls for way in _with_links(path))}
        for steps in (glob.removeprefix("/").split("/") for glob in globs):
            # What a glob names before its first wildcard may be a link, or lie behind one.
            stem = list(takewhile(lambda step: not set(step) & set("*?["), steps))
            fixed.update(_with_links(root.joinpath(*stem))[0 if stem == steps else 1 :])
        relevant = [path for path in fixed if any(within(path, t) for t in writable) and not within(self.root, path)]
        return Guard(writable, git.folders, sorted(relevant), globs)
