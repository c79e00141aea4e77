"""control's services, put together, and the round that keeps the host in line with the stored state."""

from contextlib import suppress

from appliance.errors import ApplianceError
from appliance.wire import hostd
from daemons.control.chat.access import Access
from daemons.control.computers.admitting import Admitting
from daemons.control.computers.register import Register
from daemons.control.context import Context
from daemons.control.directory import Workspace
from daemons.control.gauges import Gauges
from daemons.control.git.checks import PushChecks
from daemons.control.git.grants import Grants
from daemons.control.git.hosts import GitHosts
from daemons.control.identity.accounts import Caller
from daemons.control.identity.desk import Desk
from daemons.control.identity.entrances import Entrances
from daemons.control.identity.handoffs import Handoffs
from daemons.control.identity.links import Links
from daemons.control.identity.passwords import Passwords
from daemons.control.identity.rights import Rights
from daemons.control.identity.sessions import Sessions
from daemons.control.identity.sso import SingleSignOn
from daemons.control.idleness import Idleness
from daemons.control.images.services import Images
from daemons.control.inbox import Inbox
from daemons.control.kept import KeptVolumes
from daemons.control.people import People
from daemons.control.record import Record
from daemons.control.refusals import Refusals
from daemons.control.rules import Rules
from daemons.control.settings import Settings
from daemons.control.snapshots import Snapshots
from daemons.control.telemetry import Telemetry
from daemons.control.workspaces import Workspaces

PAIRING_SECONDS = 60


class Services:
    def __init__(self, context: Context) -> None:
        self.context = context
        self.workspaces = Workspaces(context)
        self.gauges = Gauges(context)
        self.sessions = Sessions(context)
        self.snapshots = Snapshots(context, self.workspaces)
        self.kept = KeptVolumes(context, self.workspaces)
        self.idleness = Idleness(context, self.workspaces)
        self.people = People(context, self.workspaces, self.sessions, self.kept)
        self.passwords = Passwords(context, self.sessions)
        self.rights = Rights(context)
        self.links = Links(context, self.people, self.sessions, self.passwords, self.rights)
        self.sso = SingleSignOn(context, self.people, self.sessions)
        self.pairings = Handoffs[Caller](PAIRING_SECONDS)
        self.entrances = Entrances(context, self.workspaces)
        self.settings = Settings(context, self.workspaces)
        self.rules = Rules(context)
        self.inbox = Inbox(context)
        self.refusals = Refusals(context, self.inbox, self.rules)
        self.computers = Register(context)
        self.admitting = Admitting(context, self.computers)
        self.desk = Desk(context, self.entrances, self.refusals, self.admitting)
        self.git_hosts = GitHosts(context, self.workspaces)
        self.grants = Grants(context, self.git_hosts)
        self.push_checks = PushChecks(context, self.inbox, self.workspaces)
        self.images = Images(context, self.workspaces, self.snapshots, self.refusals)
        self.chats = Access(context)
        self.record = Record(context)
        self.telemetry = Telemetry(context)
        self.inventory_problem: str | None = "not applied yet"

    def apply_inventory(self) -> None:
        if self.inventory_problem:
            try:
                self.people.apply_inventory()
                self.inventory_problem = None
            except ApplianceError as error:
                self.inventory_problem = str(error)

    def tidy(self) -> None:
        self.rules.expire()
        self.sessions.expire()
        self.inbox.expire()
        self.inbox.announce()
        self.telemetry.expire()

    def reconcile(self) -> None:
        self.apply_inventory()
        context = self.context
        # The host first: whatever is in it then was stored before, so what the store lacks is truly unknown.
        found = context.survey()
        orgs = {org.id for org in context.directory.orgs()}
        workspaces = context.store.rows(Workspace, "SELECT * FROM workspaces ORDER BY created")
        for workspace_id in found.running.keys() - {workspace.id for workspace in workspaces}:
            context.tell_hostd(hostd.StopWorkspace(workspace_id))
        for org_id in set(found.networks) - orgs:
            context.tell_hostd(hostd.RemoveNetwork(org_id))
        # A network or workspace that fails is reported by `status`, and holds up no other.
        for org_id in orgs - set(found.networks):
            with suppress(ApplianceError):
                context.tell_hostd(hostd.EnsureNetwork(org_id))
        for workspace in workspaces:
            with suppress(ApplianceError):
                self.workspaces.reconcile(workspace, found.running.get(workspace.id))
