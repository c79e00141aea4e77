"""A push, from the advertisement to its verdict: spooled, put in quarantine, judged, and held if it must be."""

import os
from collections.abc import AsyncIterator
from contextlib import ExitStack
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from secrets import token_hex
from typing import IO

from msgspec.structs import replace

from appliance.audit.events.git import PushJudged
from appliance.config import GIB
from appliance.errors import ApplianceError, Invalid
from appliance.git import protocol
from appliance.git.gate import Finding, Judge, ref_objection
from appliance.git.label import LABEL_REF, Verdict
from appliance.git.names import Repository
from appliance.git.quarantine import Quarantine
from appliance.git.runner import Git, Job, make_repository
from appliance.git.survey import lfs_pointers
from appliance.text import inert
from daemons.git import checks
from daemons.git.blocking import from_thread
from daemons.git.client import Client
from daemons.git.exchange import Exchange
from daemons.git.fetching import open_for_writing
from daemons.git.landing import Landing, require_current
from daemons.git.mirrors import Mirror, Mirrors
from daemons.git.remote import RECEIVE, Remote, media_type
from daemons.git.sideband import PushAnswer, Refused
from daemons.git.tokens import WRITE, WRITE_WORKFLOWS

LARGEST_PUSH = 2 * GIB


async def advertise(mirrors: Mirrors, client: Client, exchange: Exchange, repository: Repository) -> None:
    remote = await open_for_writing(client, exchange, repository, "refs to push")
    assert remote.binding
    with mirrors.using(remote.binding, repository) as mirror:
        refs = await mirror.refs(remote, seconds=0)
    exchange.about_to_push = repository
    # Left out, or `git push --mirror` would try to delete it.
    refs = {ref: tip for ref, tip in refs.items() if ref != LABEL_REF}
    exchange.respond(200, {"content-type": media_type(RECEIVE, "advertisement")}, protocol.advertise(refs))


async def receive_pack(mirrors: Mirrors, client: Client, exchange: Exchange, repository: Repository) -> None:
    await client.pace()
    async with client.push_slots:
        request, body = protocol.Request(), exchange.body()
        try:
            async for piece in body:
                if (start_of_pack := request.feed(piece)) is not None:
                    break
            else:
                raise Invalid("the push is cut short")
        except Invalid as error:
            answer = PushAnswer(client.broker.reactor, exchange, request)
            async for _ in body:
                pass
            answer.say(f"appliance: {error}")
            exchange.explain = answer.finish
            raise

        async def pack() -> AsyncIterator[bytes]:
            yield start_of_pack
            async for piece in body:
                yield piece

        if not request.updates:
            # Before a large push, git tries whether it would be let in.
            exchange.respond(200, {"content-type": media_type(RECEIVE, "result")}, b"")
            return
        await Push(client, exchange, repository, request).run(mirrors, pack())


class Push:
    def __init__(self, client: Client, exchange: Exchange, repository: Repository, request: protocol.Request) -> None:
        self.client = client
        self.broker = client.broker
        self.repository = repository
        self.rights = client.rights
        self.updates = list(request.updates.values())
        self.answer = PushAnswer(self.broker.reactor, exchange, request)
        self.event = PushJudged(
            **client.identity,
            outcome="deny",
            push=token_hex(8),
            repository=str(repository),
            refs=[inert(update) for update in self.updates],
            commits=0,
            verdict="refused",
            findings=[],
            approver=None,
            policy=self.rights.version(),
        )
        exchange.explain = self.answer.finish
        exchange.relies_on = lambda rights: (rights.to_write(repository), rights.gate, rights.gate and rights.rules)

    async def run(self, mirrors: Mirrors, body: AsyncIterator[bytes]) -> None:
        try:
            with ExitStack() as closing:
                await self._run(mirrors, body, closing)
        except BaseException as error:
            if self.event.outcome == "deny":
                self.event.reason = str(error) if isinstance(error, ApplianceError) else "the push was cut off"
                self.client.office.recorder.note(replace(self.event, time=datetime.now(UTC)))
            if not isinstance(error, ApplianceError):
                raise
            async for _ in body:
                pass
            self.answer.finish(error)
        finally:
            self.answer.stop()

    async def _run(self, mirrors: Mirrors, body: AsyncIterator[bytes], closing: ExitStack) -> None:
        binding, grant = self.rights.to_write(self.repository)
        if objections := {update.ref: why for update in self.updates if (why := ref_objection(update))}:
            raise Refused(next(iter(objections.values())), objections)
        storage = self.broker.storage
        remote = Remote(self.broker, self.client.org_id, self.repository, binding, WRITE)
        mirror, folder = (
            closing.enter_context(mirrors.using(binding, self.repository)),
            closing.enter_context(storage.folder()),
        )
        make_repository(folder, borrowing_from=mirror.folder)
        quarantine = Quarantine(Git(folder, Job()), self.updates)
        with storage.file() as pack:
            await storage.spool(body, pack, LARGEST_PUSH, "a push")
            self.answer.keep_alive()
            await self._quarantine(quarantine, pack, mirror, remote)
        staging = storage.staging(self.client.subject.workspace_id, binding, self.repository)
        judge = Judge(
            quarantine,
            self.repository,
            grant,
            self.rights,
            self.broker.scanner,
            await self._staged(quarantine, staging),
            cache(lambda: from_thread(self.broker.reactor, remote.default_branch)),
            lambda name, command, commit: checks.run_command(
                self.client, self.answer, quarantine, name, command, commit
            ),
        )
        verdict = await self._verdict(judge, await self.broker.in_thread(judge.findings, quarantine.git.job))
        if judge.touches_workflows and grant.workflows:
            remote = remote.permitted(WRITE_WORKFLOWS)
        landing = Landing(self.client, self.answer, quarantine, mirror, remote, self.event)
        await landing.run(verdict, list(judge.staged))

    async def _quarantine(self, quarantine: Quarantine, pack: IO[bytes], mirror: Mirror, remote: Remote) -> None:
        # Once as it came, and once as it is forwarded.
        self.broker.storage.require_room(2 * os.fstat(pack.fileno()).st_size)
        refs = await require_current(mirror, remote, self.updates)
        await mirror.catch_up(remote, set(refs.values()), self.answer.say)
        await self.broker.in_thread(lambda: quarantine.take(pack, refs), quarantine.git.job)
        self.event.commits = len(quarantine.commits)

    async def _staged(self, quarantine: Quarantine, staging: Path) -> dict[Path, str]:
        if not (names := [path.name for path in staging.glob("*")]):
            return {}
        pointers = await self.broker.in_thread(lambda: lfs_pointers(quarantine, names), quarantine.git.job)
        return {staging / name: pointer for name, pointer in pointers.items()}

    async def _verdict(self, judge: Judge, findings: list[Finding]) -> Verdict:
        self.event.findings = [f"{each.action}: {each}" for each in findings]
        self.answer.say(checks.explained(findings))
        if blocking := [each for each in findings if each.action == "block"]:
            raise Refused(blocking[0].text)
        if self.rights.gate is None:
            return Verdict("off")
        results = dict.fromkeys(self.rights.gate.actions, "pass") | {each.check: each.action for each in findings}
        if "hold" not in results.values():
            return Verdict("warn" if findings else "pass", results)
        standing = await checks.await_approval(self.client, self.answer, judge, findings, self.event)
        return Verdict("approved", results, standing.decided_by, standing.request)
