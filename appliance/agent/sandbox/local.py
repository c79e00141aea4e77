"""The executor of this computer."""

import asyncio
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from appliance.agent.config import Config
from appliance.agent.executor import Command, Confinement, Finished, Match, SandboxKind, Search
from appliance.agent.sandbox import environment, sweeping, ways
from appliance.agent.sandbox.files import Files
from appliance.agent.sandbox.launch import PROBE_SECONDS, Launch, NotStarted
from appliance.agent.sandbox.output import denial
from appliance.agent.sandbox.places import Places, real
from appliance.agent.sandbox.repository import trusted_program
from appliance.agent.sandbox.warden.main import MARK
from appliance.errors import Invalid, Unavailable

SEARCH_SECONDS = 20
# The warden starts unconfined, so it gets only what Python cannot do without.
_FOR_PYTHON = {"SYSTEMROOT"}
_NONE = ways.Way("none")


def _libraries() -> list[str]:
    """Only what a search imports, since the rest of `sys.path` may lead into the workspace."""
    specs = map(find_spec, ("appliance", "msgspec", "pathspec"))
    return [str(Path(spec.origin).parents[1]) for spec in specs if spec and spec.origin]


class LocalExecutor:
    def __init__(self, places: Places, config: Config, secrets: list[str]) -> None:
        self._places, self._config, self._secrets = places, config, secrets
        self._files = Files(places)
        self._way: ways.Way | None = None
        self._kind: SandboxKind | None = None
        self._scratch = ""
        self._made: list[str] = []
        """The git folders that commands have made."""

    @property
    def root(self) -> str:
        return self._places.root

    async def close(self) -> None:
        if self._scratch:
            await asyncio.to_thread(shutil.rmtree, self._scratch, ignore_errors=True)

    async def resolve(self, path: str) -> str:
        return self._files.resolve(path)

    async def read(self, path: str, most: int) -> bytes | None:
        return self._files.read(path, most)

    async def mode(self, path: str) -> int:
        return self._files.mode(path)

    async def write(self, path: str, content: bytes, mode: int | None = None) -> None:
        await asyncio.to_thread(self._files.write, path, content, mode)

    async def remove(self, path: str) -> None:
        self._files.remove(path)

    async def search(self, search: Search) -> list[Match]:
        start = f"import sys; sys.path += {_libraries()!a}; from {__package__}.searching import main; main()"
        pipe = asyncio.subprocess.PIPE
        process = await asyncio.create_subprocess_exec(
            sys.executable, "-IS", "-c", start, stdin=pipe, stdout=pipe, stderr=pipe, env=self._inherited()
        )
        try:
            async with asyncio.timeout(SEARCH_SECONDS):
                printed, _ = await process.communicate(msgspec.json.encode((self._places, search, SEARCH_SECONDS)))
        except TimeoutError:
            raise Invalid(f"the search took over {SEARCH_SECONDS} s; simplify the pattern or narrow the path") from None
        finally:
            with suppress(ProcessLookupError):
                process.kill()
            await process.wait()
        if not printed:
            raise Unavailable(f"the search ended with status {process.returncode}")
        answer: list[Match] | str = msgspec.json.decode(printed, type=list[Match] | str)
        if isinstance(answer, str):
            raise Invalid(answer)
        return answer

    async def sandbox(self) -> SandboxKind:
        if self._kind is None:
            best = next(ways.candidates(self._places), _NONE)
            if best.kind == "linux-bwrap" and await ways.opens(best, self._shell()):
                self._kind = best.kind
            else:
                try:
                    await self.run(Command(":", Confinement("read-only"), PROBE_SECONDS))
                except NotStarted:
                    self._kind = "none"
        return self._kind or "none"

    async def run(self, command: Command) -> Finished:
        # Where there is no sandbox, only a caller that has been told so, and could ask a person, may do without.
        if command.confinement.mode in ("danger-full-access", "external-sandbox") or self._kind == "none":
            return await self._run(command, _NONE)
        # The way that worked is kept, so no command can force a weaker one. It has two tries, since a socket that is
        # to be covered can vanish.
        why = "this system has none"
        for way in [self._way, self._way] if self._way else ways.candidates(self._places):
            try:
                finished = await self._run(command, way)
            except NotStarted as error:
                why = str(error)
            except OSError as error:
                raise Unavailable(f"cannot set up the sandbox: {error}") from None
            else:
                self._way, self._kind = way, way.kind
                return finished
        raise NotStarted(
            f"the sandbox cannot start ({why}); install bubblewrap, "
            "or set sandbox_mode to danger-full-access or external-sandbox"
        )

    def _inherited(self) -> dict[str, str]:
        return environment.without_secrets(environment.inherited(self._config.sandbox_env), self._secrets)

    async def _run(self, command: Command, way: ways.Way) -> Finished:
        inherited = self._inherited()
        added = environment.without_secrets(command.env, self._secrets)
        plan: dict[str, Any] = {
            "argv": [self._shell(), "-c", command.line],
            "env": environment.UNATTENDED | inherited | added | {MARK: os.urandom(8).hex()},
            "root": self.root,
            "stdin": command.stdin,
        }

        async def launched(wrapper: list[str]) -> Finished:
            env = {name: inherited[name] for name in inherited.keys() & _FOR_PYTHON}
            with self._noting_repositories(plan.get("landlock")) as descriptors:
                launch = await Launch.start(wrapper, env, descriptors)
                return await launch.run(plan, command)

        if way is _NONE:
            if sys.platform != "win32":  # The model is told to use it.
                plan["env"].setdefault("TMPDIR", "/tmp")
            return await launched([])
        if not self._scratch:
            from tempfile import mkdtemp

            self._scratch = real(mkdtemp(prefix="appliance-"))
        places, confinement = self._places, command.confinement
        guard = places.guard(confinement.protected, self._made)
        sweeps = way.only_mounts and confinement.mode == "workspace-write"
        before = await asyncio.to_thread(sweeping.protected_now, guard) if sweeps else {}
        try:
            finished = await launched(ways.prepare(way, places, guard, confinement, self._scratch, set(before), plan))
        finally:
            swept = sweeping.set_aside(before, guard, places) if sweeps else ""
        if swept:
            return replace(finished, status=finished.status or 1, denied=swept)
        if finished.timed_out:
            return finished
        return replace(finished, denied=denial(finished.status, finished.stdout + finished.stderr, confinement))

    @contextmanager
    def _noting_repositories(self, brokering: dict[str, Any] | None) -> Iterator[list[int]]:
        """Gives the descriptors that the warden is to keep."""
        if brokering is None:
            yield []
            return
        reading, writing = os.pipe()
        for end in (reading, writing):
            os.set_blocking(end, False)
        brokering |= {"made": self._made, "report": writing}
        try:
            yield [writing]
        finally:
            with suppress(BlockingIOError):
                self._made += os.fsdecode(os.read(reading, 1 << 20)).split("\0")[:-1]
            os.close(reading)
            os.close(writing)

    def _shell(self) -> str:
        if sys.platform != "win32":
            return trusted_program("bash", [self.root]) or shutil.which("bash", path=os.defpath) or "/bin/sh"
        # The `bash` on PATH there is usually WSL's, which is another machine.
        git = trusted_program("git.exe", [self.root])
        for folder in Path(git).parents if git else ():
            if (bash := folder / "bin" / "bash.exe").is_file():
                return str(bash)
        raise Unavailable("commands need a POSIX shell; install Git for Windows")
