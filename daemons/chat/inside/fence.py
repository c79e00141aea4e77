"""What holds a command to less than its workspace: `read-only`, `workspace-write`, and the repository's law.

Mounts keep what exists from being changed. They cannot keep a protected name from being made, or a link from being
replaced, so that is looked for when the command has ended, and undone.
"""

import os
import re
from collections import Counter
from dataclasses import dataclass
from itertools import accumulate, takewhile

from msgspec.structs import replace

from appliance.agent.config import PROJECT_FOLDER
from appliance.agent.executor import Confinement, Finished
from appliance.agent.permissions.globs import matches
from appliance.agent.sandbox import bubblewrap, output
from appliance.errors import Forbidden
from appliance.paths import RUNTIME_INSIDE, SSH_TOOLS_INSIDE
from appliance.text import inert
from daemons.chat.inside.shell import BUSYBOX, Shell

SCRATCH = "/tmp/appliance-agent"
"""A confined command's /tmp. The real one has the sockets of servers, such as tmux, that would act for it."""
MOST_PROTECTED = 1000
_MOST_LISTED = 4 << 20
CONFINING = ("read-only", "workspace-write")
_GIT_CONTROLS = ("/.git/hooks", "/.git/config")
_WILD = re.compile(r"[*?[]")


def needs_fence(confinement: Confinement) -> bool:
    return confinement.mode in CONFINING or bool(confinement.protected) or not confinement.network


def _wrapper(root: str, writable: list[str], read_only: list[str], network: bool) -> list[str]:
    shown = [RUNTIME_INSIDE] * network
    layout = bubblewrap.Layout(root, writable, read_only + shown, ["/run"], (), SCRATCH, network, own_proc=False)
    return [BUSYBOX, "sh", f"{SSH_TOOLS_INSIDE}/bwrap", *bubblewrap.arguments(layout)]


def _steps(glob: str) -> list[str]:
    return re.sub(r"(/\*\*)+$", "", glob).removeprefix("/").split("/")


@dataclass
class Fence:
    TRIAL = Confinement("read-only")

    shell: Shell
    root: str
    confinement: Confinement
    before: dict[str, str]
    """What `describe` said of each path that counts."""

    @staticmethod
    def trial(root: str) -> list[str]:
        return _wrapper(root, [], [], network=False)

    @classmethod
    async def around(cls, shell: Shell, root: str, confinement: Confinement) -> "Fence":
        if confinement.mode == "read-only":
            # With the workspace's network it could push.
            return cls(shell, root, Confinement("read-only"), {})
        own = (f"/{PROJECT_FOLDER}", *_GIT_CONTROLS * (confinement.mode == "workspace-write"))
        fence = cls(shell, root, replace(confinement, protected=(*confinement.protected, *own)), {})
        fence.before = await fence._survey()
        if len(fence.before) > MOST_PROTECTED:
            raise Forbidden(f"the law protects over {MOST_PROTECTED:,} separate paths; have it name their folders")
        return fence

    def wrapper(self, also_writable: list[str]) -> list[str]:
        mode = self.confinement.mode
        writable = [] if mode == "read-only" else [self.root, *also_writable] + ["/"] * (mode != "workspace-write")
        fixed = [self._absolute(path) for path, kind in self.before.items() if not kind.startswith("l")]
        return _wrapper(self.root, writable, fixed, self.confinement.network)

    def _absolute(self, path: str) -> str:
        return self.root if path == "." else f"{self.root.rstrip('/')}/{path}"

    def _protects(self, path: str) -> bool:
        return any(matches(glob, path) for glob in self.confinement.protected)

    async def _list(self, *words: str) -> list[str]:
        return os.fsdecode(await self.shell.ask("list what the law protects", *words, most=_MOST_LISTED)).split("\0")

    async def _survey(self) -> dict[str, str]:
        """The topmost protected paths, the links on the way to one, and the folders that could be hiding one."""
        on_the_way: set[str] = set()
        names: set[str] = set()
        for glob in self.confinement.protected:
            steps = _steps(glob)
            if steps == ["**"]:
                return {".": "f"}
            stem = list(takewhile(lambda step: not _WILD.search(step), steps))
            on_the_way.update(accumulate(stem, "{}/{}".format))
            if stem != steps or "/" not in glob:
                # A name such as `[id]` is also taken as it is written.
                names |= {steps[-1], _WILD.sub(r"\\\g<0>", steps[-1])}
        paths = set(on_the_way)
        if names:
            tests = [word for name in sorted(names) for word in ("-o", "-name", name)][1:]
            listed = Counter(path[2:] for path in await self._list("named", self.root, *tests) if path[:2] == "./")
            paths.update(path for path, times in listed.items() if times > 1 or self._protects(path))
        chosen = sorted(path for path in paths if "/" not in path or not self._protects(path.rpartition("/")[0]))
        said = await self._list("describe", *map(self._absolute, chosen))
        kinds = zip(chosen, said, strict=False)
        return {
            path: kind
            for path, kind in kinds
            if kind != "-" and (self._protects(path) or kind == "c" or (kind.startswith("l") and path in on_the_way))
        }

    async def undo(self) -> str:
        """Returns what had to be undone, in words. Nothing is deleted: a person may have made it meanwhile."""
        if not self.confinement.protected:
            return ""
        after = await self._survey()
        made = {
            path: ""
            for path, kind in after.items()
            if path not in self.before and (kind != "c" or self._protects(path))
        }
        links = {
            path: kind[1:] for path, kind in self.before.items() if kind.startswith("l") and after.get(path) != kind
        }
        if not (wrong := made | links):
            return ""
        pairs = [word for pair in sorted(wrong.items()) for word in pair]
        aside = await self.shell.ask("undo a change to a protected path", "set_aside", self.root, *pairs)
        named = inert(", ".join(os.fsencode(path).decode(errors="replace") for path in sorted(wrong)[:5]))
        return (
            f"{named} is protected, so what the command put there was moved to {inert(aside.decode(errors='replace'))}"
        )

    def denial(self, finished: Finished) -> str:
        said = finished.stdout + finished.stderr
        if self.confinement.mode in CONFINING or not self.confinement.network:
            return output.denial(finished.status, said, self.confinement)
        refused = finished.status and re.search(r"(?i)read-only file system|resource busy|no new privileges", said)
        return "the repository's law keeps a command from its protected paths, and from sudo" if refused else ""
