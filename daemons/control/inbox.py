"""An organisation's approvals inbox. It knows requests and who may decide them, not what any kind grants."""

import json
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from appliance.approvals import DENIAL_SECONDS, MOST_PENDING_PER_WORKSPACE, PENDING_SECONDS
from appliance.audit.events import AnyEvent, ApprovalDecided, ApprovalRequested
from appliance.errors import Conflict, Forbidden, NotFound
from appliance.names import OPERATOR, SYSTEM, new_id
from appliance.wire.policy import Announce
from daemons.common.threads import KeyedLocks
from daemons.control.context import Context
from daemons.control.directory import PRESENT, Actor, Org, Place

_OF_PRESENT_WORKSPACE = (
    f"workspace_id IN (SELECT id FROM workspaces WHERE {PRESENT} UNION ALL SELECT id FROM computers)"
)


class Request(NamedTuple):
    id: str
    org_id: str
    kind: str
    workspace_id: str
    requester_id: str | None
    subject: str
    summary: str
    state: str
    created: float
    decided: float | None = None
    decided_by: str | None = None
    announced: int = False


class Inbox:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._store = context.store
        self._directory = context.directory
        self._locks = KeyedLocks()

    def requests(self, org: Org, only_pending: bool = True) -> list[Request]:
        wanted = "state = 'pending'" if only_pending else "true"
        statement = f"SELECT * FROM requests WHERE org_id = ? AND {wanted} AND {_OF_PRESENT_WORKSPACE} ORDER BY created"
        return self._store.rows(Request, statement, org.id)

    def get(self, orgs: list[Org], request_id: str) -> Request:
        statement = f"SELECT * FROM requests WHERE id = ? AND {_OF_PRESENT_WORKSPACE}"
        for request in self._store.rows(Request, statement, request_id.strip().lower()):
            if any(org.id == request.org_id for org in orgs):
                return request
        raise NotFound(f"there is no request {request_id[:80]!r}; see `appliance approvals list`")

    def workspace(self, request: Request) -> Place:
        workspace = self._directory.place_of(request.workspace_id)
        if workspace is None:
            raise NotFound(f"the workspace that made {request.id} has been removed")
        return workspace

    def standing(self, workspace: Place, kind: str, subject: str) -> Request | None:
        """The request that is pending, or was denied too recently to be made again."""
        statement = (
            "SELECT * FROM requests WHERE workspace_id = ? AND kind = ? AND subject = ? "
            "AND (state = 'pending' OR (state = 'denied' AND decided > ?))"
        )
        found = self._store.rows(Request, statement, workspace.id, kind, subject, time.time() - DENIAL_SECONDS)
        return found[0] if found else None

    def pending_of(self, workspace: Place, kind: str) -> list[Request]:
        return self._store.rows(
            Request,
            "SELECT * FROM requests WHERE workspace_id = ? AND kind = ? AND state = 'pending'",
            workspace.id,
            kind,
        )

    def ask(self, workspace: Place, kind: str, subject: str, summary: str) -> None:
        """Open a request, unless the same one stands or the workspace has used up its share of the inbox."""
        with self._store.transaction():
            full = len(self.pending_of(workspace, kind)) >= MOST_PENDING_PER_WORKSPACE
            if full or self.standing(workspace, kind, subject) or not self._directory.place_of(workspace.id):
                return
            owner = self._directory.owner(workspace)
            request = Request(
                new_id("req"),
                workspace.org_id,
                kind,
                workspace.id,
                workspace.owner_id,
                subject,
                summary,
                "pending",
                time.time(),
            )
            about = self._directory.about(workspace, owner.email if owner else OPERATOR)
            with self._context.journal.change(
                [ApprovalRequested(**about, reason=summary, request=request.id, kind=kind)], False
            ):
                self._store.put("requests", request)
        self.announce()

    def announce(self) -> None:
        with self._store.transaction():
            for request in self._store.rows(
                Request, "SELECT * FROM requests WHERE state = 'pending' AND NOT announced"
            ):
                if self._context.publisher.send(
                    "egress", Announce(request.org_id, request.id, self._announcement(request))
                ):
                    self._store.execute("UPDATE requests SET announced = true WHERE id = ?", request.id)

    def _announcement(self, request: Request) -> bytes:
        org = self._directory.org_of(request.org_id)
        # A chat service that previews links would fetch a name of the workspace's choosing, so it is quoted.
        text = f"`{request.summary}`\nTo grant it: `appliance approvals allow {request.id}`"
        fields = {
            "id": request.id,
            "kind": request.kind,
            "org": org.name,
            "workspace": self.workspace(request).name,
            "subject": request.subject,
            "summary": request.summary,
        }
        return json.dumps({"text": text, "unfurl_links": False, "unfurl_media": False, **fields}).encode()

    def check_may_decide(self, actor: Actor, request: Request, state: str) -> None:
        if actor.member_id is not None:
            statement = "SELECT 1 FROM members WHERE id = ? AND org_id = ? AND role = 'admin' AND NOT suspended"
            if not (actor.operator or self._store.value(statement, actor.member_id, request.org_id)):
                raise Forbidden("only an admin of the organisation can decide its requests")
            if actor.member_id == request.requester_id and state == "allowed":
                raise Forbidden("nobody approves their own request; ask another admin or the operator")
        if request.state != "pending":
            raise Conflict(f"{request.id} is already {request.state}, by {request.decided_by}")

    @contextmanager
    def deciding(
        self, actor: Actor, request: Request, state: str, reason: str = "", effects: Sequence[AnyEvent] = ()
    ) -> Iterator[None]:
        """The transaction that closes a request, in which the caller writes what it grants."""
        event = ApprovalDecided(
            **self._directory.about(self.workspace(request), actor.name),
            outcome="allow" if state == "allowed" else "deny" if state == "denied" else "ok",
            reason=reason or request.summary,
            request=request.id,
            kind=request.kind,
            state=state,
        )
        with self._locks.hold(request.id):
            for current in self._store.rows(Request, "SELECT * FROM requests WHERE id = ?", request.id):
                self.check_may_decide(actor, current, state)
            with self._context.journal.change([event, *effects], waits=state == "allowed"):
                statement = "UPDATE requests SET state = ?, decided = ?, decided_by = ? WHERE id = ? RETURNING 1"
                if not self._store.execute(statement, state, time.time(), actor.name, request.id):
                    raise NotFound(f"the workspace that made {request.id} has been removed")
                yield

    def close(self, actor: Actor, request: Request, state: str, reason: str = "") -> None:
        with self.deciding(actor, request, state, reason):
            pass

    def expire(self) -> None:
        long_ago = time.time() - PENDING_SECONDS
        for request in self._store.rows(
            Request, "SELECT * FROM requests WHERE state = 'pending' AND created < ?", long_ago
        ):
            self.close(Actor(SYSTEM), request, "closed", "nobody decided it in time")
        self._store.execute("DELETE FROM requests WHERE decided < ?", long_ago)
