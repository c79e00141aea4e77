"""Who may go into a workspace. The front door and the attach daemon hold only what is decided here."""

import hmac
import math
import time
from functools import lru_cache
from typing import NamedTuple

from appliance.addresses import BROKER_PORTS
from appliance.audit.events.identity import PortShared, WorkspaceEntered
from appliance.door.origins import TOKEN_PREFIX, Site, local_path, parse_label
from appliance.errors import Conflict, Forbidden, Invalid, NotFound, Unauthenticated
from appliance.policy.csp import content_security_policy, for_editor
from appliance.policy.egress import Subject
from appliance.policy.roles import Need
from appliance.wire import hostd
from appliance.wire.door import Admission, Pass, Purpose, Ticket
from daemons.control.context import Context
from daemons.control.directory import Org, Workspace
from daemons.control.identity.accounts import Caller, digest, new_secret
from daemons.control.identity.handoffs import Handoffs
from daemons.control.workspaces import Workspaces

CODE_SECONDS = 60
_SWITCHES = {"files": ("file_transfer", "file transfer"), "attach": ("attach.enabled", "attach")}


class _Coming(NamedTuple):
    session_id: str
    label: str
    state: str
    path: str


def _refuse_brokers_port(port: int) -> None:
    if port in BROKER_PORTS:
        raise Forbidden(f"port {port} is a broker's listener, which serves the workspace alone")


class Entrances:
    def __init__(self, context: Context, workspaces: Workspaces) -> None:
        self._context = context
        self._workspaces = workspaces
        self._store = context.store
        self._directory = context.directory
        self._coming = Handoffs[_Coming](CODE_SECONDS)
        self._terms = lru_cache(4096)(self._terms_in_revision)
        self._scopes = lru_cache(64)(self._scopes_in_revision)
        self._csp = lru_cache(1024)(self._csp_in_revision)

    def right(self, caller: Caller, workspace: Workspace, purpose: Purpose, port: int = 0) -> str:
        """By what right the caller goes in. Raises if there is none."""
        if not caller.belongs_to(workspace.org_id) or workspace.throwaway or workspace.state in ("removing", "removed"):
            raise NotFound("there is no such workspace")
        _refuse_brokers_port(port)
        right = self._basis(caller, workspace, purpose, port)
        if purpose in _SWITCHES:
            key, what = _SWITCHES[purpose]
            for member_id in dict.fromkeys([workspace.owner_id, self._membership(caller, workspace)]):
                setting = self._context.policies.layers(self._org(workspace), member_id).effective(key)
                if setting.value != "true":
                    raise Forbidden(f"{what} is off for {workspace.name}: {key} is false, set by {setting.layer}")
        return right

    @staticmethod
    def _membership(caller: Caller, workspace: Workspace) -> str | None:
        return caller.member_id if caller.org and caller.org.id == workspace.org_id else workspace.owner_id

    def _basis(self, caller: Caller, workspace: Workspace, purpose: Purpose, port: int) -> str:
        session = caller.session
        if purpose == "preview" and port in self.shared(workspace) and not caller.owns(workspace):
            by_token = session is not None and session.kind == "token"
            caller.standing.require(Need.WORK if by_token else Need.SIGN_IN, changes=by_token)
            return "shared"
        if session and session.kind == "attach":
            if (purpose, session.workspace_id) != ("attach", workspace.id):
                raise Forbidden("this attach token is for another workspace")
            caller = self._context.accounts.by_session(session.parent_id or "")
        caller.standing.require(Need.WORK, changes=True)
        if caller.owns(workspace):
            return "owner"
        if caller.account is None:
            return "root"
        if caller.administers and caller.account.enters:
            return "enter right"
        if purpose == "preview":
            raise Forbidden("this preview is private to its workspace's owner, who can share it")
        mend = f"; an operator can give you that right: `appliance member grant {caller.name} enter`"
        raise Forbidden(f"{workspace.name} is its owner's to enter" + (mend if caller.administers else ""))

    def enter(self, caller: Caller, workspace: Workspace, purpose: Purpose, port: int = 0) -> str:
        """Decide, and record before anything is opened. Return the right. It is started, unless for a preview."""
        caller = self._context.accounts.afresh(caller)
        about = self._directory.about(workspace, caller.name) | {
            "session": caller.session.id if caller.session else None,
            "purpose": purpose,
            "port": port or None,
        }
        try:
            right = self.right(caller, workspace, purpose, port)
        except Forbidden as error:
            self._context.journal.note(WorkspaceEntered(**about, outcome="deny", reason=str(error), right="none"))
            raise
        if purpose != "preview":
            workspace = self._workspaces.wake(caller, workspace)
        if workspace.state != "running":
            raise Conflict(f"{workspace.name} is not running; start it with `appliance ws start {workspace.name}`")
        self._context.journal.record([WorkspaceEntered(**about, outcome="allow", right=right)])
        return right

    def wake(self, ticket: Ticket) -> None:
        """For a ticket that has just been admitted."""
        self._workspaces.wake(self._context.accounts.by_session(ticket.session_id), self.workspace(ticket.workspace_id))

    def require_still(self, caller: Caller, workspace: Workspace, purpose: Purpose) -> None:
        """For work that control itself carries on, which must ask at least once a second."""
        self.right(self._context.accounts.afresh(caller), self.workspace(workspace.id), purpose)

    def workspace(self, workspace_id: str) -> Workspace:
        if workspace := self._directory.workspace_of(workspace_id):
            return workspace
        raise NotFound("there is no such workspace")

    def _org(self, workspace: Workspace) -> Org:
        return self._directory.org_of(workspace.org_id)

    def admission(self, ticket: Ticket) -> Admission:
        # Read first: a change that comes meanwhile then makes the front door ask again.
        revision = self._context.publisher.revision
        caller, workspace = self._context.accounts.by_session(ticket.session_id), self.workspace(ticket.workspace_id)
        self.right(caller, workspace, ticket.purpose, ticket.port)
        org, transfers, csp = self._terms(workspace, self._membership(caller, workspace), revision)
        csp = {"editor": for_editor(csp), "preview": csp}.get(ticket.purpose, "")
        expires = caller.session.expires if caller.session else math.inf
        return Admission(ticket, revision, expires, caller.name, org, workspace.name, transfers, csp)

    def _terms_in_revision(
        self, workspace: Workspace, member_id: str | None, revision: int
    ) -> tuple[hostd.Org, bool, str]:
        org, policies = self._org(workspace), self._context.policies
        layers = [policies.layers(org, each) for each in dict.fromkeys([workspace.owner_id, member_id])]
        transfers = all(each.effective("file_transfer").value == "true" for each in layers)
        subject = Subject(mode=layers[0].effective("egress.mode").value)
        # Most workspaces have no rules of their own, and so share one policy.
        if self._scopes(org, revision) & {workspace.id, workspace.owner_id}:
            subject = Subject(mode=subject.mode, workspace_id=workspace.id, member_id=workspace.owner_id or "")
        return hostd.Org(org.id, org.name), transfers, self._csp(org, subject, revision)

    def _scopes_in_revision(self, org: Org, _revision: int) -> set[str]:
        return {rule.scope for rule in self._context.policies.compiled(org).rules}

    def _csp_in_revision(self, org: Org, subject: Subject, _revision: int) -> str:
        policies = self._context.policies
        compiled = policies.compiled(org)
        return content_security_policy(compiled.rules, compiled.policy, subject, policies.git_hosts(), time.time())

    def hand_over(self, caller: Caller, workspace: Workspace, purpose: Purpose) -> Admission:
        """For a WebSocket that the front door is to serve."""
        if caller.session is None:
            raise Invalid("streams go through the front door; root on the host uses `appliance ws exec`")
        self.enter(caller, workspace, purpose)
        return self.admission(Ticket(caller.session.id, workspace.id, purpose))

    def code_for(self, caller: Caller, site: Site, state: str, path: str) -> str:
        """`state` is the hash of a nonce in the browser's cookie at that origin, without which the code is no use."""
        if caller.session is None:
            raise Invalid("open this in a browser")
        code = new_secret()
        self._coming.leave(caller.own().id, code, _Coming(caller.session.id, site.label, state, local_path(path)))
        return code

    def redeem(self, code: str, nonce: str, label: str) -> Pass:
        coming = self._coming.take(code)
        if not (
            coming
            and coming.label == label
            and hmac.compare_digest(coming.state.encode(), digest(nonce).hex().encode())
        ):
            raise Forbidden("this sign-in was meant for another browser, or came too late; open the address again")
        secret = new_secret()
        with self._store.transaction():
            session = self._context.accounts.by_session(coming.session_id).session
            assert session
            self._store.put("passes", (digest(secret), session.id, label), "REPLACE")
        return Pass(secret, coming.path, session.expires)

    def admit(self, secret: str, label: str) -> Admission:
        site = parse_label(label)
        if site is None:
            raise NotFound("there is no such workspace")
        if secret.startswith(TOKEN_PREFIX):
            caller = self._context.accounts.by_secret(secret)
            self.enter(caller, self.workspace(site.workspace_id), site.purpose, site.port)
            session_id = caller.session and caller.session.id
        else:
            statement = "SELECT session_id FROM passes WHERE hash = ? AND label = ?"
            session_id = self._store.value(statement, digest(secret), label)
        if not session_id:
            raise Unauthenticated("your session has ended; sign in again")
        return self.admission(Ticket(session_id, site.workspace_id, site.purpose, site.port))

    def shared(self, workspace: Workspace) -> list[int]:
        statement = "SELECT port FROM shared_ports WHERE workspace_id = ? ORDER BY port"
        return [port for (port,) in self._store.execute(statement, workspace.id)]

    def share(self, caller: Caller, workspace: Workspace, port: int, shared: bool) -> None:
        """Only its owner shares a port. An admin can also end that."""
        if not caller.owns(workspace) and caller.account and (shared or not caller.administers):
            raise Forbidden(f"only the owner of {workspace.name} can share its ports")
        _refuse_brokers_port(port)
        if (port in self.shared(workspace)) == shared:
            return
        event = PortShared(**self._directory.about(workspace, caller.name), port=port, shared=shared)
        with self._context.journal.change([event], waits=shared):
            self._store.execute("DELETE FROM shared_ports WHERE workspace_id = ? AND port = ?", workspace.id, port)
            if shared:
                self._store.put("shared_ports", (workspace.id, port))
        self._context.take_effect()
