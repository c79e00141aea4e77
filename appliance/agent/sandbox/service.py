"""Runs commands in an OpenSandbox service, on a copy of the workspace. File tools still act on this computer."""

import asyncio
import logging
import os
import shlex
import tarfile
from contextlib import suppress
from datetime import timedelta
from io import BytesIO, IOBase
from tempfile import TemporaryFile
from typing import IO, cast

from opensandbox import Sandbox
from opensandbox.config import ConnectionConfig
from opensandbox.exceptions import SandboxException
from opensandbox.models.execd import ExecutionHandlers, OutputMessage, RunCommandOpts
from opensandbox.models.sandboxes import NetworkPolicy

from appliance.agent.config import Config
from appliance.agent.executor import Command, Finished, SandboxKind
from appliance.agent.sandbox import environment
from appliance.agent.sandbox.local import LocalExecutor
from appliance.agent.sandbox.mirror import LARGEST_COPY, Mirror
from appliance.agent.sandbox.output import Output, denial
from appliance.agent.sandbox.places import Places
from appliance.errors import Unavailable

_SPARE = timedelta(minutes=10)
"""How long a sandbox outlives its last command, if the agent is killed."""
_COPYING_SECONDS = 600
_POST = "/var/tmp/appliance"
# A folder's own times are left out, since they change with what is in it.
_LIST = rf"find . -mindepth 1 \( -type d -printf 'd %P\0' -o -printf '%y,%m,%s,%C@,%i %P\0' \) | sort -z >{_POST}/"
_PUSH = f"xargs -0r rm -rf -- <{_POST}/stale && tar -xpf {_POST}/in.tar --no-same-owner && rm {_POST}/in.tar"
_PULL = (
    f"{_LIST}after && comm -z23 {_POST}/before {_POST}/after | cut -zd' ' -f2- >{_POST}/old"
    f" && comm -z13 {_POST}/before {_POST}/after | cut -zd' ' -f2- | sort -z >{_POST}/new"
    f" && sort -z {_POST}/old | comm -z23 - {_POST}/new >{_POST}/removed"
    f" && tar -cf {_POST}/out.tar --hard-dereference --no-recursion --null -T {_POST}/new"
)

logging.getLogger("opensandbox").addHandler(logging.NullHandler())


class ServiceExecutor(LocalExecutor):
    def __init__(self, places: Places, config: Config, secrets: list[str]) -> None:
        self._key = os.environ.get(config.sandbox_api_key_env, "")
        super().__init__(places, config, [*secrets, self._key])
        self._folder = f"/{places.root.lstrip('/')}"
        self._remote: Sandbox | None = None
        self._network = config.sandbox_network
        self._mirror = Mirror(places)
        self._turn = asyncio.Lock()

    async def close(self) -> None:
        await self._discard()
        await super().close()

    async def sandbox(self) -> SandboxKind:
        """A service that cannot be reached is an error, so that no command runs here in its place."""
        async with self._turn:
            try:
                if self._remote is None:
                    await self._open(self._network, 0)
            except SandboxException as error:
                raise self._failure(error) from None
        return "opensandbox"

    async def run(self, command: Command) -> Finished:
        if command.confinement.mode == "danger-full-access":
            return await super().run(command)
        async with self._turn:
            try:
                return await self._run_there(command)
            except BaseException as error:
                await asyncio.shield(self._discard())
                if isinstance(error, (SandboxException, OSError, tarfile.TarError)):
                    raise self._failure(error) from None
                raise

    def _failure(self, error: object) -> Unavailable:
        cause = str(error).replace(self._key, "[key]") if self._key else error
        return Unavailable(f"the OpenSandbox service at {self._config.sandbox_url} failed: {cause}")

    async def _discard(self) -> None:
        """Nothing less is sure to end every process."""
        remote, self._remote, self._mirror = self._remote, None, Mirror(self._places)
        if remote:
            with suppress(SandboxException):
                await remote.destroy()

    async def _open(self, network: bool, seconds: float) -> Sandbox:
        life = _SPARE + timedelta(seconds=seconds)
        if self._remote and network == self._network:
            with suppress(SandboxException):  # It may have expired.
                await self._remote.renew(life)
                return self._remote
        await self._discard()
        url = self._config.sandbox_url
        connection = ConnectionConfig(
            domain=url,
            protocol="https" if url.startswith("https:") else "http",
            api_key=self._key or None,
            disable_metrics=True,
            request_timeout=timedelta(minutes=2),
        )
        self._network, self._remote = (
            network,
            await Sandbox.create(
                self._config.sandbox_image,
                timeout=life,
                network_policy=None if network else NetworkPolicy(defaultAction="deny"),
                connection_config=connection,
            ),
        )
        return self._remote

    async def _run_there(self, command: Command) -> Finished:
        confinement = command.confinement
        remote = await self._open(confinement.network, command.seconds)
        await self._push(remote, command.stdin)
        given = environment.inherited(self._config.sandbox_env, usual=False) | dict(command.env)
        variables = environment.UNATTENDED | {"TMPDIR": "/tmp"} | environment.without_secrets(given, self._secrets)
        if confinement.mode == "read-only":
            variables["GIT_OPTIONAL_LOCKS"] = "0"
        out, err = Output(command.on_output, command.kept), Output(command.on_output)

        async def take(message: OutputMessage) -> None:
            # The service sends a line at a time, without its ending.
            (err if message.is_error else out).add(message.text.removesuffix("\n") + "\n")

        try:
            async with asyncio.timeout(command.seconds):
                execution = await remote.commands.run(
                    f"bash -c {shlex.quote(command.line)} <{_POST}/stdin",
                    opts=RunCommandOpts(working_directory=self._folder, envs=variables),
                    handlers=ExecutionHandlers(on_stdout=take, on_stderr=take, skip_accumulation=True),
                )
        except TimeoutError:
            await self._discard()
            return Finished(124, str(out), f"{err}\n[its changes to files were not kept]".lstrip(), timed_out=True)
        status = 1 if execution.exit_code is None else execution.exit_code
        if refused := await self._pull(remote, command):
            names = ", ".join(map(ascii, refused[:5]))
            return Finished(status or 1, str(out), str(err), denied=f"the sandbox did not keep the changes to {names}")
        return Finished(status, str(out), str(err), denied=denial(status, f"{out}{err}", confinement))

    async def _chore(self, remote: Sandbox, script: str) -> None:
        folder = shlex.quote(self._folder)
        async with asyncio.timeout(_COPYING_SECONDS):
            done = await remote.commands.run(f"export LC_ALL=C && mkdir -p {folder} && cd {folder} && {script}")
        if done.exit_code != 0:
            said = " ".join(message.text for message in done.logs.stderr[-3:])
            raise self._failure(f"cannot copy the workspace; the image needs bash and GNU find and tar ({said})")

    async def _push(self, remote: Sandbox, stdin: bytes) -> None:
        with TemporaryFile() as archive:
            stale = await asyncio.to_thread(self._mirror.pack, archive)
            await remote.files.write_file(f"{_POST}/stdin", stdin, mode=600)
            if stale is not None:
                archive.seek(0)
                await remote.files.write_file(f"{_POST}/in.tar", cast(IOBase, archive), mode=600)
                await remote.files.write_file(
                    f"{_POST}/stale", b"".join(os.fsencode(f"{p}\0") for p in stale), mode=600
                )
        await self._chore(remote, f"{_LIST}before" if stale is None else f"{_PUSH} && {_LIST}before")

    async def _pull(self, remote: Sandbox, command: Command) -> list[str]:
        await self._chore(remote, _PULL)
        confinement = command.confinement
        guard = None if confinement.mode == "read-only" else self._places.guard(confinement.protected)
        with TemporaryFile() as archive:
            removed = os.fsdecode((await self._fetch(remote, "removed", BytesIO(), 64 << 20)).read()).split("\0")[:-1]
            await self._fetch(remote, "out.tar", archive, LARGEST_COPY)
            return await asyncio.to_thread(self._mirror.unpack, archive, removed, guard)

    async def _fetch(self, remote: Sandbox, name: str, into: IO[bytes], most: int) -> IO[bytes]:
        async with asyncio.timeout(_COPYING_SECONDS):
            async for chunk in await remote.files.read_bytes_stream(f"{_POST}/{name}"):
                if into.tell() + into.write(chunk) > most:
                    raise self._failure("the command changed too much to copy back")
        into.seek(0)
        return into
