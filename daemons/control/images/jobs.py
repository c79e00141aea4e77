"""Long steps. Each runs in a thread of its own, writes a log, and outlives the request that began it."""

import logging
import signal
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

from appliance import paths
from appliance.errors import ApplianceError, Conflict, Forbidden, Invalid, NotFound, Throttled
from appliance.names import new_id
from appliance.wire import hostd
from appliance.wire.commands import Command
from daemons.common.threads import in_background
from daemons.control.context import Context
from daemons.control.directory import Org, Workspace
from daemons.control.identity.accounts import Caller
from daemons.control.images.logs import Log
from daemons.control.transfer.inside import Script

log = logging.getLogger(__name__)

LOGS = paths.DATABASE.parent / "logs"
STEP_SECONDS = 7200
SILENT_SECONDS = 300
ASK_SECONDS = 0.5
MOST_AT_ONCE = 16
MOST_KEPT = 20
"""Of one person's imports and builds."""
LARGEST_ANSWER = 1 << 20

Kind = Literal["import", "build", "setup", "start"]


class JobRow(NamedTuple):
    id: str
    org_id: str
    kind: Kind
    subject: str
    workspace_id: str | None
    actor: str
    actor_id: str | None
    started: float
    state: str = "running"
    problem: str | None = None

    @property
    def log(self) -> Path:
        return LOGS / f"{self.id}.log"


class Ended(Conflict):
    """The job may not go on, so no later step is tried."""


class Failed(Conflict):
    """A command gave a status other than 0."""


def shell(script: str, *arguments: str) -> list[str]:
    return ["/bin/sh", "-c", script, "sh", *arguments]


def output_of(request: hostd.Exec, still: Callable[[bool], None]) -> Iterator[bytes]:
    """Raises with the script's own words if it fails."""
    with Script(request, still) as script:
        yield from script.output()


def at_most(limit: int, pieces: Iterable[bytes]) -> bytes:
    """One byte more shows that there was more."""
    content = bytearray()
    for piece in pieces:
        content += piece
        if len(content) > limit:
            break
    return bytes(content[: limit + 1])


class Job:
    def __init__(self, context: Context, row: JobRow, caller: Caller) -> None:
        self.row, self.caller, self.log = row, caller, Log(row.log)
        self.cancelled_by = ""
        self.ended = threading.Event()
        self._context = context
        self._asked = self._moved = time.monotonic()

    def still(self, moved: bool = True) -> None:
        now = time.monotonic()
        if moved:
            self._moved = now
        elif now - self._moved > SILENT_SECONDS:
            raise Conflict(f"nothing moved for {SILENT_SECONDS} seconds")
        if self.cancelled_by:
            raise Ended(f"it was cancelled by {self.cancelled_by}")
        if now - self._asked < ASK_SECONDS:
            return
        self._asked = now
        try:
            self._context.accounts.afresh(self.caller)
        except ApplianceError:
            raise Ended(f"the session of {self.caller.name} ended") from None
        if self.row.workspace_id:
            workspace = self._context.directory.workspace_of(self.row.workspace_id)
            if workspace is None or workspace.state != "running":
                raise Ended("the workspace was stopped")

    def read(self, workspace: Workspace, command: list[str]) -> Iterator[bytes]:
        self.still()
        return output_of(hostd.Exec(workspace.id, self.caller.name, command), self.still)

    def send(self, workspace: Workspace, command: list[str], pieces: Iterable[bytes]) -> None:
        self.still()
        with Script(hostd.Exec(workspace.id, self.caller.name, command), self.still) as script:
            script.feed(pieces)
            script.finish()

    def run(
        self,
        workspace: Workspace,
        command: list[str],
        env: Mapping[str, str] = {},
        stdin: bytes = b"",
        answers: bool = False,
        quiet: bool = False,
        seconds: float = STEP_SECONDS,
    ) -> bytes:
        """Its output goes to the log. If it `answers`, its standard output is returned instead."""
        answer = bytearray()

        def keep(data: bytes) -> None:
            answer.extend(data)
            if len(answer) > LARGEST_ANSWER:
                raise Invalid(f"a step's answer is over {LARGEST_ANSWER >> 20} MB")

        self.still()
        request = hostd.Exec(workspace.id, self.caller.name, command, dict(env))
        with Command(request) as running:
            running.feed([stdin])
            try:
                sinks = [keep if answers else self.log.write, len if quiet else self.log.write]
                exited = running.follow(sinks, seconds, self.still)
            except (TimeoutError, ApplianceError) as error:
                running.signal(signal.SIGKILL)
                if isinstance(error, TimeoutError):
                    raise Failed(f"it was stopped after {seconds:g} seconds") from None
                raise
            finally:
                self.log.end_output()
        if exited.status:
            raise Failed(exited.problem or f"it ended with status {exited.status}")
        return bytes(answer)


class Jobs:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._store = context.store
        self.running: dict[str, Job] = {}
        self._store.execute("UPDATE jobs SET state = 'failed', problem = 'control restarted' WHERE state = 'running'")

    def start(
        self,
        caller: Caller,
        org: Org,
        kind: Kind,
        subject: str,
        work: Callable[[Job], object],
        workspace_id: str | None = None,
    ) -> Job:
        row = JobRow(new_id("job"), org.id, kind, subject, workspace_id, caller.name, caller.member_id, time.time())
        job = Job(self._context, row, caller)
        LOGS.mkdir(exist_ok=True)
        with self._store.transaction():
            theirs = self.where("org_id = ? AND actor = ? AND workspace_id ISNULL", org.id, caller.name)
            if not workspace_id and sum(each.state == "running" for each in theirs) >= MOST_AT_ONCE:
                raise Throttled(f"you have {MOST_AT_ONCE} imports and builds under way, which is the limit")
            earlier = self.where("workspace_id = ? AND ? IN (kind, 'setup')", workspace_id, kind)
            if kind == "setup" and any(each.state == "running" and each.kind == kind for each in earlier):
                raise Conflict(f"{subject} is being set up already; see `appliance ws log {subject}`")
            for each in earlier + [each for each in theirs[:-MOST_KEPT] if each.state != "running"]:
                self._store.execute("DELETE FROM jobs WHERE id = ?", each.id)
            self._store.put("jobs", row)
            self.running[row.id] = job
        in_background(self._do, job, work)
        return job

    def _do(self, job: Job, work: Callable[[Job], object]) -> None:
        problem = None
        try:
            work(job)
        except ApplianceError as error:
            problem = str(error).encode(errors="backslashreplace").decode()
        except Exception:
            log.exception("%s failed", job.row.id)
            problem = "control failed; its log has the details"
        try:
            job.log.end_output()
            state = "failed" if problem else "done"
            self._store.execute("UPDATE jobs SET state = ?, problem = ? WHERE id = ?", state, problem, job.row.id)
        finally:
            del self.running[job.row.id]
            job.ended.set()

    def where(self, condition: str, *values: object) -> list[JobRow]:
        """Oldest first."""
        return self._store.rows(JobRow, f"SELECT * FROM jobs WHERE {condition} ORDER BY started", *values)

    def may_read(self, caller: Caller, row: JobRow) -> bool:
        """A workspace's log is as private as its terminal."""
        if not caller.belongs_to(row.org_id):
            return False
        if caller.account is None or (row.actor, row.actor_id) == (caller.name, caller.member_id):
            return True
        if row.workspace_id is None:
            return caller.administers
        workspace = self._context.directory.workspace_of(row.workspace_id)
        return bool(workspace and caller.owns(workspace))

    def find(self, caller: Caller, org: str, job_id: str) -> JobRow:
        orgs = {each.id for each in self._context.directory.orgs(org)}
        for row in (row for row in self.where("id = ?", job_id) if row.org_id in orgs):
            if not self.may_read(caller, row):
                raise Forbidden("that is another member's job")
            return row
        raise NotFound("there is no such job; only the latest ones are kept")

    def sweep(self) -> None:
        for path in list(LOGS.glob("*.log")):
            if path.stem not in self.running and not self.where("id = ?", path.stem):
                with suppress(FileNotFoundError):
                    path.unlink()
