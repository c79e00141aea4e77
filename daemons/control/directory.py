"""The rows of organisations, members and workspaces, and finding them by the names that people use."""

from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

from appliance.errors import Invalid, NotFound
from appliance.names import COMPUTER_PREFIX, OPERATOR, parse_email, parse_name
from appliance.policy.settings import nearest
from daemons.control.store import Store

ANY_ORG = "-"
"""In place of an organisation's name: whichever one fits."""
THROWAWAY_PREFIX = "gate--"
"""No name that a person chooses holds two hyphens in a row."""
BUILDER_PREFIX = "build--"
PRESENT = "state NOT IN ('removing', 'removed')"
KEPT = "id IN (SELECT workspace_id FROM kept_volumes)"


@dataclass(frozen=True)
class Actor:
    """Who asks for a change. Root and the appliance itself are members of nothing."""

    name: str = OPERATOR
    member_id: str | None = None
    operator: bool = False


class Org(NamedTuple):
    id: str
    name: str
    created: float
    pinned: str = "[]"

    def by(self, actor: str) -> dict[str, Any]:
        """The fields that place an event."""
        return {"chain": self.id, "org": self.name, "actor": actor}


class Member(NamedTuple):
    id: str
    org_id: str
    email: str
    role: str
    suspended: int
    created: float
    name: str = ""


class Workspace(NamedTuple):
    id: str
    org_id: str
    name: str
    owner_id: str | None
    image: str
    address_slot: int
    uid_slot: int
    state: str
    created: float

    @property
    def throwaway(self) -> bool:
        """Whether it exists only to run one of the gate's commands, or to make an image."""
        return self.name.startswith(THROWAWAY_PREFIX) or self.builder

    @property
    def builder(self) -> bool:
        return self.name.startswith(BUILDER_PREFIX)


class Computer(NamedTuple):
    id: str
    org_id: str
    short_name: str
    owner_id: str
    public_key: bytes
    system: str
    version: str
    created: float
    last_contact: float
    proofs: int = 0
    spool: str = ""
    last_report: int = 0

    @property
    def name(self) -> str:
        """As the record, labels and usage have it, where no workspace can pass for it."""
        return COMPUTER_PREFIX + self.short_name


Place = Workspace | Computer
"""Where a call to a broker comes from."""

Row = TypeVar("Row", Member, Workspace)


class Directory:
    def __init__(self, store: Store) -> None:
        self._store = store

    def orgs(self, name: str = ANY_ORG) -> list[Org]:
        orgs = self._store.rows(Org, "SELECT * FROM orgs ORDER BY name")
        if name == ANY_ORG:
            return orgs
        name = parse_name(name, "organisation")
        if found := [org for org in orgs if org.name == name]:
            return found
        raise NotFound(f"there is no organisation named {name}: {nearest(name, [org.name for org in orgs])}")

    def org(self, name: str) -> Org:
        orgs = self.orgs(name)
        if not orgs:
            raise NotFound("there is no organisation yet; make one with `appliance org create NAME`")
        if len(orgs) > 1:
            raise Invalid(f"there are several organisations; choose one with --org ({', '.join(o.name for o in orgs)})")
        return orgs[0]

    def org_of(self, org_id: str) -> Org:
        return self._store.rows(Org, "SELECT * FROM orgs WHERE id = ?", org_id)[0]

    def members(self, org: Org) -> list[Member]:
        return self._store.rows(Member, "SELECT * FROM members WHERE org_id = ? ORDER BY email", org.id)

    def member(self, org_name: str, email: str) -> Member:
        email = parse_email(email)
        found = self._store.rows(Member, "SELECT * FROM members WHERE email = ?", email)
        return self._only(found, org_name, f"member {email}", "member list")

    def owner(self, workspace: Place) -> Member | None:
        found = self._store.rows(Member, "SELECT * FROM members WHERE id = ?", workspace.owner_id)
        return found[0] if found else None

    def workspaces(self, org: Org) -> list[Workspace]:
        return self._store.rows(
            Workspace, f"SELECT * FROM workspaces WHERE org_id = ? AND {PRESENT} ORDER BY name", org.id
        )

    def workspace(self, org_name: str, name: str) -> Workspace:
        name = parse_name(name, "workspace")
        found = self._store.rows(Workspace, f"SELECT * FROM workspaces WHERE name = ? AND {PRESENT}", name)
        return self._only(found, org_name, f"workspace named {name}", "ws list")

    def workspace_of(self, workspace_id: str) -> Workspace | None:
        found = self._store.rows(Workspace, "SELECT * FROM workspaces WHERE id = ?", workspace_id)
        return found[0] if found else None

    def computers(self, org: Org) -> list[Computer]:
        return self._store.rows(Computer, "SELECT * FROM computers WHERE org_id = ? ORDER BY short_name", org.id)

    def computer_of(self, computer_id: str) -> Computer | None:
        found = self._store.rows(Computer, "SELECT * FROM computers WHERE id = ?", computer_id)
        return found[0] if found else None

    def place_of(self, place_id: str) -> Place | None:
        return self.workspace_of(place_id) or self.computer_of(place_id)

    def about(self, workspace: Place, actor: str) -> dict[str, Any]:
        return self.org_of(workspace.org_id).by(actor) | {"workspace": workspace.name, "workspace_id": workspace.id}

    def _only(self, rows: list[Row], org_name: str, what: str, listing: str) -> Row:
        names = {org.id: org.name for org in self.orgs(org_name)}
        rows = [row for row in rows if row.org_id in names]
        if not rows:
            where = "" if org_name == ANY_ORG else f" in {org_name}"
            raise NotFound(f"there is no {what}{where}; see `appliance {listing}`")
        if len(rows) > 1:
            choices = ", ".join(sorted(names[row.org_id] for row in rows))
            raise Invalid(f"several organisations have a {what}; choose one with --org ({choices})")
        return rows[0]
