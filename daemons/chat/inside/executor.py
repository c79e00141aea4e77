"""The executor of a workspace. Every path is opened in there, by the workspace's own user."""

import posixpath
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import PurePosixPath

from msgspec.structs import replace

from appliance.agent.config import LARGEST_FILE, PROJECT_FOLDER
from appliance.agent.executor import Command, Finished, Match, SandboxKind, Search
from appliance.agent.permissions import law
from appliance.agent.sandbox.environment import UNATTENDED
from appliance.agent.sandbox.output import Output
from appliance.agent.sandbox.warden.guard import within
from appliance.errors import Forbidden, Invalid, NotFound, Unavailable
from daemons.chat.inside.fence import CONFINING, SCRATCH, Fence, needs_fence
from daemons.chat.inside.shell import ANSWER_SECONDS, BUSYBOX, Shell

LONGEST_PATH = 4096
_LONGEST_LINE = 400
_SEARCHING = "--no-config --no-messages --hidden --no-require-git --sort=path --null".split()  # noqa: SIM905
_MATCHING = f"--engine=auto --crlf -H -n --no-heading -M{_LONGEST_LINE} --max-columns-preview".split()
_MATCH = re.compile(r"^([^\0\n]*)\0([0-9]{1,12}):(.*)", re.MULTILINE)

Changing = Callable[[float], None]
"""Told, before and after whatever may change a file, for how many seconds that may go on."""


def _name(raw: bytes) -> str:
    try:
        return raw.decode()
    except UnicodeDecodeError:
        raise Invalid(f"the name {raw[:200]!r} is not UTF-8") from None


class WorkspaceExecutor:
    def __init__(self, shell: Shell, root: str, top: str, interpreter: list[str], changing: Changing) -> None:
        self._shell, self.root, self._interpreter, self._changing = shell, root, interpreter, changing
        self._top, self._probed = top, False

    @classmethod
    async def open(cls, shell: Shell, folder: str, clone: str, changing: Changing) -> "WorkspaceExecutor":
        said = await shell.ask(f"work in {folder or 'the home folder'}", "survey", folder, clone, most=3 * LONGEST_PATH)
        interpreter, root, top, *_ = (_name(said) + "\0\0").split("\0")
        if not (root.startswith("/") and root.isprintable()):
            raise Invalid(f"cannot work in {root[:200]!a}: its name cannot be shown")
        return cls(shell, root, top, [interpreter] if interpreter else [BUSYBOX, "sh"], changing)

    @contextmanager
    def _change(self, seconds: float = ANSWER_SECONDS, may: bool = True) -> Iterator[None]:
        if may:
            self._changing(seconds)
        try:
            yield
        finally:
            if may:
                self._changing(0)

    def _absolute(self, path: str) -> str:
        return posixpath.normpath(posixpath.join(self.root, path))

    async def _follow(self, path: str, named: str) -> str:
        return _name(await self._shell.ask(f"find {path}", "resolve", named, most=2 * LONGEST_PATH))

    async def files_above(self, name: str) -> list[tuple[str, bytes]]:
        """A project's files up to the repository's top, each with the way down from its folder."""
        root, found = PurePosixPath(self.root), []
        for folder in (each for each in root.parents if each.is_relative_to(self._top)):
            named = str(folder / PROJECT_FOLDER / name)
            if (content := await self.read(path := await self._follow(named, named), LARGEST_FILE)) is not None:
                if not within(path, self._top):
                    raise Invalid(f"{named} is not a plain file of the repository")
                found.append((str(root.relative_to(folder)), content))
        return found

    async def resolve(self, path: str) -> str:
        if len(path) > LONGEST_PATH or "\0" in path:
            raise Invalid(f"{path[:200]!a} is not a path")
        named = path if path.startswith("~/") else posixpath.join(self.root, path)
        found = await self._follow(path, named)
        if not within(found, self.root) or posixpath.normpath(found) != found:
            raise Forbidden(f"{path} is outside the workspace, {self.root}")
        return found[len(self.root) :].lstrip("/") or "."

    async def read(self, path: str, most: int) -> bytes | None:
        with suppress(NotFound):
            return await self._shell.ask(f"read {path}", "show", self._absolute(path), str(most + 1), most=most)
        return None

    async def mode(self, path: str) -> int:
        said = await self._shell.ask(f"read {path}", "permissions", self._absolute(path))
        if not re.fullmatch(rb"[0-7]{1,4}\n", said):
            raise Unavailable(f"cannot read the mode of {path}")
        return int(said, 8) & 0o777

    async def write(self, path: str, content: bytes, mode: int | None = None) -> None:
        facts = self._absolute(path), str(len(content)), "" if mode is None else f"{mode:o}"
        with self._change():
            await self._shell.ask(f"write {path}", "put", *facts, given=content)

    async def remove(self, path: str) -> None:
        with self._change():
            await self._shell.ask(f"remove {path}", "discard", self._absolute(path))

    async def search(self, search: Search) -> list[Match]:
        globs = [search.glob.removeprefix("./")] if search.glob else []
        if search.path != "." and "/" in search.glob and not search.glob.startswith("!"):
            globs.append(f"{search.path}/{globs[0]}")
        options = [*_SEARCHING, *(f"--glob={glob}" for glob in [*globs, "!.git"])]
        if search.pattern:
            options += [*_MATCHING, *["-i"] * search.ignore_case, f"--regexp={search.pattern}"]
        else:
            options = [*(option for option in options if option != "--null"), "--files"]
        words = "search", self.root, str(search.most), search.path, *options
        found = await self._shell.ask(f"search {search.path}", *words, most=search.most * LONGEST_PATH)
        text = found.decode(errors="replace")
        if not search.pattern:
            return [Match(path.removeprefix("./")) for path in text.split("\n")[: search.most] if path]
        return [
            Match(path.removeprefix("./"), int(line), said.removesuffix("\r")[:_LONGEST_LINE])
            for path, line, said in _MATCH.findall(text)[: search.most]
        ]

    async def sandbox(self) -> SandboxKind:
        """Where bubblewrap cannot start, nothing that needs it runs, on anyone's word."""
        if not self._probed:
            trial = await self._launch(Fence.trial(self.root), Command(":", Fence.TRIAL, ANSWER_SECONDS))
            if trial.status:
                raise Forbidden(f"a command cannot be confined in this workspace ({trial.stderr.strip()[:300]})")
            self._probed = True
        return "linux-bwrap"

    async def run(self, command: Command) -> Finished:
        if command.stdin:
            raise Invalid("a hosted command has no input")
        confinement, beside = command.confinement, []
        if confinement.mode not in CONFINING and await self.files_above(law.NAME):
            # That law, and some of what it protects, lie outside the folder, where no pattern of a fence reaches.
            confinement, beside = replace(confinement, mode="workspace-write"), [f"{self._top}/.git"]
        with self._change(command.seconds, confinement.mode != "read-only"):
            if not needs_fence(confinement):
                return await self._launch([], command)
            await self.sandbox()
            fence = await Fence.around(self._shell, self.root, confinement)
            try:
                finished = await self._launch(fence.wrapper(beside), command)
            finally:
                undone = await fence.undo()
        if undone:
            return replace(finished, status=finished.status or 1, denied=undone)
        return finished if finished.timed_out else replace(finished, denied=fence.denial(finished))

    async def _launch(self, wrapper: list[str], command: Command) -> Finished:
        stdout, stderr = Output(command.on_output), Output(command.on_output)
        variables = [f"{name}={value}" for name, value in {"TMPDIR": "/tmp", **UNATTENDED, **command.env}.items()]
        words = ["run", self.root, SCRATCH * bool(wrapper), *variables, *wrapper, *self._interpreter, "-c"]
        sinks = stdout.feed, stderr.feed
        try:
            status, timed_out = await self._shell.stream([*words, command.line], sinks, command.seconds), False
        except TimeoutError:
            status, timed_out = 137, True
        stdout.feed(b"")
        stderr.feed(b"")
        return Finished(status, str(stdout), str(stderr), timed_out)
