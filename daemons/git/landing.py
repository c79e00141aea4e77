"""A push that has been cleared: recorded, labelled, and sent upstream together with its label."""

import logging
import time
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import IO

from msgspec.structs import replace

from appliance.audit.events.git import PushEnded, PushJudged
from appliance.errors import ApplianceError, Unavailable
from appliance.git import label
from appliance.git.label import LABEL_REF, Named, Place, RefUpdate, Verdict
from appliance.git.protocol import ZERO, Report, Update
from appliance.git.quarantine import Quarantine
from appliance.text import inert
from appliance.wire import audit, hostd
from appliance.wire.chat import CHAT, ListThreads, Threads
from appliance.wire.model import MODEL, ListModelsUsed, ModelsUsed
from daemons.git import checks, lfs
from daemons.git.client import Client
from daemons.git.mirrors import Mirror
from daemons.git.remote import Remote
from daemons.git.sideband import PushAnswer, Refused
from daemons.git.tokens import WRITE_WORKFLOWS

log = logging.getLogger(__name__)

ATTEMPTS = 10
_SIGNED_AT_ONCE = 200

Labels = list[tuple[list[str], bytes]]


def _stale(refs: dict[str, str], updates: Sequence[Update]) -> dict[str, str]:
    moved = (update.ref for update in updates if refs.get(update.ref, ZERO) != update.old)
    return dict.fromkeys(moved, "it has changed upstream meanwhile; fetch first")


async def require_current(mirror: Mirror, remote: Remote, updates: Sequence[Update]) -> dict[str, str]:
    """Upstream's refs, if they are what the push means to replace."""
    refs = await mirror.refs(remote)
    if _stale(refs, updates):
        refs = await mirror.refs(remote, seconds=0)
    if stale := _stale(refs, updates):
        raise Refused("a ref has changed upstream meanwhile", stale)
    return refs


def _refusal(host: str, report: Report) -> Refused:
    own = {ref: why for ref, why in report.refusals.items() if not why.startswith("atomic ")}
    if own.keys() == {LABEL_REF}:
        return Refused(f"{host} refused {LABEL_REF}, without which no push lands: {inert(own[LABEL_REF])}")
    why = report.unpack if report.unpack != "ok" else next(iter((own or report.refusals).values()), "no reason given")
    return Refused(f"{host} refused it: {inert(why)}", own)


class Landing:
    def __init__(
        self,
        client: Client,
        answer: PushAnswer,
        quarantine: Quarantine,
        mirror: Mirror,
        remote: Remote,
        event: PushJudged,
    ) -> None:
        self._client = client
        self._broker = client.broker
        self._answer = answer
        self._quarantine = quarantine
        self._mirror = mirror
        self._remote = remote
        self._event = event

    async def run(self, verdict: Verdict, staged: list[Path]) -> None:
        client, event, began = self._client, self._event, time.time()
        cleared = replace(
            event, time=datetime.now(UTC), outcome="allow", verdict=verdict.verdict, approver=verdict.approver
        )
        placed = (await self._broker.in_thread(lambda: audit.record(cleared))).last
        assert placed
        event.outcome, place = "allow", Place(event.chain, placed[0], placed[1].hex())
        ended = PushEnded(**client.identity, outcome="error", push=event.push, repository=event.repository, label=None)
        ended.reason = "it was cut off, and may or may not have landed"
        with self._broker.storage.file() as pack:
            try:
                labels = await self._broker.in_thread(
                    lambda: self._sign(cleared, verdict, place), self._quarantine.git.job
                )
                for path in staged:
                    await lfs.forward_staged(client, self._remote, path)
                async with self._mirror.landing:
                    updates = await self._send(labels, pack)
                    self._mirror.landed(updates)
                ended.outcome, ended.reason, ended.label = "ok", "", updates[-1].new
            except ApplianceError as error:
                ended.reason = str(error)
                raise
            finally:
                client.office.recorder.note(replace(ended, time=datetime.now(UTC)))
            self._broker.storage.note_push(client.subject.workspace_id, began)
            self._answer.finish()
            await self._tidy_up(verdict, pack, updates)

    async def _tidy_up(self, verdict: Verdict, pack: IO[bytes], updates: list[Update]) -> None:
        try:
            if verdict.request:
                await checks.spend_approval(self._client, verdict.request)
            await self._mirror.absorb(pack, updates)
        except ApplianceError as error:
            log.warning("after push %s: %s", self._event.push, error)

    def _sign(self, event: PushJudged, verdict: Verdict, place: Place) -> Labels:
        """This blocks."""
        subject, quarantine = self._client.subject, self._quarantine
        since, models = self._broker.storage.last_push(subject.workspace_id), None
        with suppress(Unavailable):
            models = MODEL.ask(ListModelsUsed(event.chain, subject.workspace_id, since or 0), ModelsUsed, 5).models
        threads = None
        with suppress(Unavailable):
            threads = CHAT.ask(ListThreads(event.chain, subject.workspace_id, since or 0), Threads, 5).ids
        push = label.Push(
            push=event.push,
            time=event.time,
            repository=event.repository,
            organisation=Named(event.chain, event.org or ""),
            member=Named(subject.member_id, subject.actor) if subject.member_id else None,
            workspace=Named(subject.workspace_id, subject.workspace),
            commit_count=len(quarantine.commits),
            models=models,
            models_since=datetime.fromtimestamp(since, UTC) if since else None,
            threads=threads,
            gate=verdict,
            policy_version=event.policy,
            record=place,
        )
        tips = [
            (RefUpdate(inert(ref), *(None if each == ZERO else each for each in (old, new))), quarantine.tips[ref][0])
            for ref, old, new in quarantine.updates
        ]
        unsigned = list(label.statements(push, quarantine.commits, tips, dict(quarantine.tips.values())))
        labels: Labels = []
        for start in range(0, len(unsigned), _SIGNED_AT_ONCE):
            subjects, statements = zip(*unsigned[start : start + _SIGNED_AT_ONCE], strict=True)
            labels += zip(subjects, hostd.ask(hostd.SignLabels(list(statements)), hostd.Labels).envelopes, strict=True)
        return labels

    def _prepare(self, parent: str | None, labels: Labels, pack: IO[bytes]) -> Update:
        """This blocks."""
        noted = Update(LABEL_REF, parent or ZERO, self._quarantine.write_labels(parent, labels, int(time.time())))
        pack.seek(0)
        pack.truncate()
        self._quarantine.write_pack(pack, noted)
        return noted

    async def _send(self, labels: Labels, pack: IO[bytes]) -> list[Update]:
        """Return what upstream accepted, the label's ref last."""
        mirror, remote, quarantine = self._mirror, self._remote, self._quarantine
        for _ in range(ATTEMPTS):
            parent = (await require_current(mirror, remote, quarantine.updates)).get(LABEL_REF)
            await mirror.catch_up(remote, [parent] if parent else [], self._answer.say)
            noted = await self._broker.in_thread(partial(self._prepare, parent, labels, pack), quarantine.git.job)
            updates = [*quarantine.updates, noted]
            try:
                report, said = await remote.push(updates, pack)
            except Unavailable as error:
                return await self._after_silence(updates, error)
            if report.unpack == "ok" and report.accepted >= {update.ref for update in updates}:
                self._answer.relay(said)
                return updates
            # GitHub wants this permission even for a ref on an old commit. The grant has been checked by now.
            if "`workflows`" in f"{report.refusals}{said!r}" and remote.permissions != WRITE_WORKFLOWS:
                remote = remote.permitted(WRITE_WORKFLOWS)
                continue
            remote.forget_token()
            with suppress(ApplianceError):
                refs = await mirror.refs(remote, seconds=0)
                if refs.get(LABEL_REF) != parent or _stale(refs, quarantine.updates):
                    continue
            self._answer.relay(said)
            raise _refusal(remote.repository.host, report)
        raise Unavailable(f"something else keeps changing {LABEL_REF} upstream; push again")

    async def _after_silence(self, updates: list[Update], error: Unavailable) -> list[Update]:
        """Upstream may have taken the push before its answer was lost. Only this push could have made that label."""
        try:
            refs = await self._mirror.refs(self._remote, seconds=0)
        except ApplianceError:
            refs = {}
        if refs.get(LABEL_REF) == updates[-1].new:
            return updates
        raise Unavailable(f"{error}; `git fetch` shows whether it landed")
