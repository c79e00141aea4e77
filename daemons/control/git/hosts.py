"""The operator's part: each host's GitHub App, and which organisation each repository owner belongs to."""

from contextlib import suppress
from secrets import token_hex

from appliance.audit.events import PLATFORM_CHAIN, AnyEvent
from appliance.audit.events.git import GitPolicyChanged
from appliance.errors import Conflict, Invalid, NotFound
from appliance.git.app import NEEDED, lacking
from appliance.git.names import GITHUB, shortened
from appliance.names import GIT_CREDENTIAL_PREFIX
from appliance.wire import hostd
from appliance.wire.git import GIT, ReachApp
from daemons.control.context import Context
from daemons.control.directory import Actor, Org
from daemons.control.git.policy import BindingRow
from daemons.control.workspaces import Workspaces


class GitHosts:
    def __init__(self, context: Context, workspaces: Workspaces) -> None:
        self._context = context
        self._store = context.store
        self._workspaces = workspaces

    def apps(self) -> dict[str, int]:
        return dict(self._store.execute("SELECT host, app_id FROM github_apps ORDER BY host"))

    def bindings_on(self, host: str) -> list[BindingRow]:
        return self._store.rows(BindingRow, "SELECT * FROM git_bindings WHERE host = ? ORDER BY owner", host)

    def binding(self, host: str, owner: str) -> BindingRow | None:
        return next((row for row in self.bindings_on(host) if row.owner == owner), None)

    def inspect(self, host: str, staged: bool = False, org: Org | None = None) -> hostd.App:
        spender = org or next(iter(self._context.directory.orgs()), None) or self._context.directory.org("-")
        return GIT.ask(ReachApp(host, staged, spender.id), hostd.App)

    def connect(self, request: hostd.StageApp) -> hostd.App:
        host = request.host
        if any(row.github_id is None for row in self.bindings_on(host)):
            raise Conflict(f"{host} is in use as a token-based host; `appliance repo unbind` its owners first")
        self._context.tell_hostd(request)
        app, before = self.inspect(host, staged=True), self.apps().get(host)
        with self._context.journal.change([self._app_event(request.actor, host, before, app.id)], waits=False):
            self._store.put("github_apps", (host, app.id), "REPLACE")
            self._context.policies.rules_changed()
        self._context.take_effect()
        return app

    def disconnect(self, actor: Actor, host: str) -> None:
        with self._context.granting:
            if host not in self.apps():
                raise NotFound(f"{host} has no App; see `appliance github status`")
            if bound := [shortened(row.account) for row in self.bindings_on(host)]:
                raise Conflict(f"owners are still bound ({', '.join(bound[:10])}); `appliance repo unbind` them first")
            self._context.tell_hostd(hostd.RemoveApp(host))
            with self._context.journal.change([self._app_event(actor.name, host, self.apps()[host], None)], False):
                self._store.execute("DELETE FROM github_apps WHERE host = ?", host)
                self._context.policies.rules_changed()
        self._context.take_effect()

    @staticmethod
    def _app_event(actor: str, host: str, before: int | None, after: int | None) -> AnyEvent:
        old, new = (None if each is None else f"App {each}" for each in (before, after))
        return GitPolicyChanged(chain=PLATFORM_CHAIN, actor=actor, subject=host, before=old, after=new)

    def bind(self, actor: Actor, org: Org, host: str, owner: str, token: bytes | None) -> BindingRow:
        self._require_free(org, host, owner)
        github_id = self._github_id(org, host, owner, token)
        with self._context.granting:
            before = self._require_free(org, host, owner)
            row = BindingRow(before.id if before else token_hex(10), org.id, host, owner, github_id)
            if token:
                name = GIT_CREDENTIAL_PREFIX + row.id
                self._context.tell_hostd(hostd.SetCredential(hostd.Org(org.id, org.name), actor.name, name, token))
            with self._context.journal.change(self._events(actor, org, before, row), waits=True):
                self._store.put("git_bindings", row, "INSERT OR IGNORE")
                self._store.execute("UPDATE git_bindings SET github_id = ? WHERE id = ?", github_id, row.id)
                self._context.policies.rules_changed()
        self._context.take_effect()
        self._workspaces.align(org)
        return row

    def _require_free(self, org: Org, host: str, owner: str) -> BindingRow | None:
        row = self.binding(host, owner)
        if row and row.org_id != org.id:
            name, other = shortened(row.account), self._context.directory.org_of(row.org_id).name
            raise Conflict(f"{name} is bound to {other}; `appliance repo unbind {name}` ends that, and its grants")
        return row

    def _github_id(self, org: Org, host: str, owner: str, token: bytes | None) -> int | None:
        connect = "`appliance github connect" + ("`" if host == GITHUB else f" --host {host}`")
        if host not in self.apps():
            if token and host != GITHUB:
                return None
            otherwise = "" if host == GITHUB else ", or for GitLab or Gitea give a token with --token-stdin"
            raise Invalid(f"{host} has no App; run {connect} first{otherwise}")
        if token:
            raise Invalid(f"{host} has an App, and takes no token")
        app = self.inspect(host, org=org)
        for installation in app.installations:
            if installation.account.login.lower() == owner:
                if missing := lacking(installation.permissions, NEEDED):
                    raise Invalid(
                        f"the App's installation on {owner} lacks {missing}; accept its permissions on {host}"
                    )
                return installation.account.id
        raise Invalid(f"the App is not installed on {owner}; install it at {app.html_url}/installations/new")

    def unbind(self, actor: Actor, orgs: list[Org], host: str, owner: str) -> Org:
        row = self.binding(host, owner)
        org = next((org for org in orgs if row and org.id == row.org_id), None)
        if row is None or org is None:
            raise NotFound(f"{shortened(f'{host}/{owner}')} is not bound; see `appliance repo owners`")
        with self._context.journal.change(self._events(actor, org, row, None), waits=False):
            self._store.execute("DELETE FROM git_bindings WHERE id = ?", row.id)
            self._context.policies.rules_changed()
        self._context.take_effect()
        with suppress(NotFound):
            self._context.tell_hostd(hostd.RemoveCredential(org.id, GIT_CREDENTIAL_PREFIX + row.id))
        self._workspaces.align(org)
        return org

    @staticmethod
    def _events(actor: Actor, org: Org, before: BindingRow | None, after: BindingRow | None) -> list[AnyEvent]:
        old, new = (
            each and ("bound, by token" if each.github_id is None else f"bound, as account {each.github_id}")
            for each in (before, after)
        )
        row = before or after
        return (
            [GitPolicyChanged(**org.by(actor.name), subject=row.account, before=old, after=new)]
            if row and old != new
            else []
        )
