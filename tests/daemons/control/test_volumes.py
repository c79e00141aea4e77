"""Quotas, kept volumes and snapshots where they need a crash, a clock or many steps."""

from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from appliance.config import GIB
from appliance.errors import ApplianceError, Conflict, Invalid, Unavailable
from appliance.policy.hosts import Pattern
from appliance.wire import hostd
from daemons.control.rules import Scope
from daemons.control.sizes import Size
from daemons.control.snapshots import AUTOMATIC_KEPT
from daemons.control.unpushed import Unpushed, read_findings
from tests.daemons.control.test_services import ACME, GLOBEX, OPERATOR, Host


class Crash(BaseException):
    pass


class Pool(Host):
    """A volume's content is the image that it was last started on, or None before that."""

    def __init__(self, folder):
        self.volumes, self.snapshots, self.fuse = {}, {}, None
        super().__init__(folder)

    def hostd(self, verb, expected, **_):
        self._burn()
        match verb:
            case hostd.StartWorkspace(spec):
                self.volumes[spec.id] = spec.image
            case hostd.TakeSnapshot(workspace_id, snapshot_id):
                self.snapshots[snapshot_id] = self.volumes[workspace_id]
            case hostd.RemoveSnapshot(_, snapshot_id):
                self.snapshots.pop(snapshot_id, None)
            case hostd.SwitchVolume(workspace_id, keep_as, source):
                self.snapshots.setdefault(keep_as, self.volumes[workspace_id])
                self._burn()
                self.volumes[workspace_id] = self.snapshots[source] if source else self.volumes[workspace_id]
            case hostd.ListCredentials():
                return hostd.Credentials({})
            case hostd.RemoveWorkspace(workspace_id):
                del self.volumes[workspace_id]
        self._burn()
        return super().hostd(verb, expected)

    def _burn(self):
        if self.fuse is not None:
            self.fuse -= 1
            if self.fuse < 0:
                self.fuse = None
                raise Crash

    def create(self, name, email=None, size=None):
        owner = email and self.context.directory.member("acme", email)
        return self.app.workspaces.create(OPERATOR, self.org, name, owner, size=size)

    def set(self, key, value, email=None):
        self.app.settings.change(OPERATOR, self.org, email and self.context.directory.member("acme", email), key, value)


@pytest.fixture
def host(tmp_path):
    return Pool(tmp_path)


@given(st.lists(st.tuples(st.sampled_from(["take", "move", "back"]), st.none() | st.integers(0, 5)), max_size=8))
def test_whatever_crashes_each_snapshot_has_its_file_and_names_its_own_image(tmp_path_factory, steps):
    host = Pool(tmp_path_factory.mktemp("pool"))
    workspace = host.create("w")
    first = host.app.snapshots.take(OPERATOR, workspace, "first")
    for number, (action, host.fuse) in enumerate(steps):
        snapshots = host.app.snapshots
        method = {"take": snapshots.take, "move": snapshots.move, "back": snapshots.roll_back}[action]
        with suppress(Crash):
            method(OPERATOR, workspace, first.label if action == "back" else f"n{number}")
        host.fuse = None
        host.start(ACME, GLOBEX)
        host.app.reconcile()
        host.app.snapshots.finish_interrupted()
        assert {each.id: each.image for each in host.app.snapshots.of(workspace)} == host.snapshots
        assert host.volumes[workspace.id] == host.context.directory.workspace_of(workspace.id).image


def test_snapshots_are_bounded_and_a_rollback_never_drops_its_own_source(host):
    workspace, snapshots = host.create("w"), host.app.snapshots
    host.set("quota.snapshots", "1")
    snapshots.take(OPERATOR, workspace, "one")
    with pytest.raises(Conflict, match="may have 1 snapshots"):
        snapshots.take(OPERATOR, workspace, "two")
    oldest = snapshots.roll_back(OPERATOR, workspace, "one")
    for _ in range(AUTOMATIC_KEPT + 2):
        snapshots.roll_back(OPERATOR, workspace, oldest)
    kept = [each.label for each in snapshots.of(workspace)]
    assert kept == ["one", oldest, *(f"before-rollback-{number}" for number in range(4, 9))]
    assert len(host.snapshots) == len(kept)


def test_nothing_is_rolled_back_or_deleted_unless_that_is_recorded(host):
    workspace, gone = host.create("w"), host.create("gone")
    host.app.snapshots.take(OPERATOR, workspace, "one")
    host.app.workspaces.remove(OPERATOR, gone, keep=True)
    host.audit_is_up = False
    for attempt in (host.app.snapshots.roll_back, host.app.snapshots.remove):
        with pytest.raises(Unavailable):
            attempt(OPERATOR, workspace, "one")
    with pytest.raises(Unavailable):
        host.app.kept.purge(OPERATOR, gone)
    assert (len(host.snapshots), len(host.volumes)) == (1, 2)


def test_a_kept_volume_holds_its_uids_and_its_image_for_seven_days(host):
    first, store = host.create("first"), host.context.store
    host.app.workspaces.remove(OPERATOR, first, keep=True)
    for age, kept in [(7 * 86400 - 60, True), (120, False)]:
        store.execute("UPDATE kept_volumes SET expires = expires - ?", age)
        host.app.kept.expire()
        host.app.reconcile()
        assert (first.id in host.volumes) == kept
        assert bool(store.value("SELECT 1 FROM held_images WHERE workspace_id = ?", first.id)) == kept
        assert (host.create(f"at{age}").uid_slot != first.uid_slot) == kept


def test_an_organisation_is_not_removed_until_what_it_kept_is_purged(host):
    org = host.app.people.create_org(OPERATOR, "brief")
    gone, staying = (host.app.workspaces.create(OPERATOR, org, name, None) for name in ("gone", "staying"))
    host.app.workspaces.remove(OPERATOR, gone, keep=True)
    with pytest.raises(Conflict, match="staying"):
        host.app.people.remove_org(OPERATOR, org)
    assert len(host.volumes) == 2
    host.app.workspaces.remove(OPERATOR, staying)
    with pytest.raises(Conflict, match=r"\(gone\); `appliance ws purge --org brief`"):
        host.app.people.remove_org(OPERATOR, org)
    assert list(host.volumes) == [gone.id]
    host.app.kept.purge(OPERATOR, gone)
    host.app.people.remove_org(OPERATOR, org)
    assert host.volumes == {}


def test_a_restored_workspace_is_denied_what_it_was_and_allowed_nothing_of_its_own(host):
    workspace = host.create("w")
    scope, others = Scope(workspace=workspace), host.rules()
    for effect in ("allow", "deny"):
        host.app.rules.add(OPERATOR, host.org, scope.rules(effect, [Pattern(f"{effect}.test")], None), scope)
    host.app.workspaces.remove(OPERATOR, workspace, keep=True)
    host.app.kept.restore(OPERATOR, workspace, "w")
    assert host.rules() - others == {("deny", "deny.test")}
    host.app.workspaces.remove(OPERATOR, workspace, keep=True)
    host.app.kept.purge(OPERATOR, workspace)
    assert host.rules() == others


@pytest.mark.parametrize("less", [{"cpus": 0.5}, {"memory_bytes": GIB}])
def test_a_running_workspace_cannot_be_counted_for_less_than_it_has(host, less):
    workspace, workspaces = host.create("w"), host.app.workspaces
    small = workspaces.sizes.of(workspace)._replace(name="small", **less)
    workspaces.sizes.define(OPERATOR, host.org, small)
    with pytest.raises(Conflict, match="ws stop w"):
        workspaces.resize(OPERATOR, workspace, "small", None)
    workspaces.stop(OPERATOR, workspace)
    workspaces.resize(OPERATOR, workspace, "small", None)
    assert workspaces.sizes.of(workspace) == small


def test_a_members_quota_counts_their_own_and_stopping_frees_cpus(host):
    host.set("quota.cpus", "6")
    host.set("quota.cpus", "2", "cy@a.test")
    host.create("other", "ann@a.test")
    first = host.create("first", "cy@a.test")
    with pytest.raises(Conflict, match=r"cy@a\.test to 4, where quota\.cpus is 2; stop"):
        host.create("second", "cy@a.test")
    host.app.workspaces.stop(OPERATOR, first)
    host.create("second", "cy@a.test")
    with pytest.raises(Conflict, match=r"quota\.cpus"):
        host.app.workspaces.wake(OPERATOR, first)
    with pytest.raises(Invalid, match="none"):
        host.set("idle_minutes", "0.0")


ACTIONS = st.sampled_from(["create", "start", "stop", "remove", "restore", "grow"])


@given(st.lists(st.tuples(ACTIONS, st.sampled_from("abcd")), max_size=20))
def test_no_order_of_steps_passes_a_quota(tmp_path_factory, steps):
    host = Pool(tmp_path_factory.mktemp("quota"))
    app, directory = host.app, host.context.directory
    for name, gigabytes in [("default", 1), ("large", 2)]:
        app.workspaces.sizes.define(OPERATOR, host.org, Size(name, gigabytes, gigabytes * GIB, gigabytes * GIB))
    for key, value in [("workspaces", "3"), ("cpus", "2"), ("disk_gb", "3")]:
        host.set(f"quota.{key}", value)
    for action, name in [("create", "a"), ("create", "b"), *steps]:
        with suppress(ApplianceError):
            if action == "create":
                host.create(name)
            elif action == "restore":
                for kept in app.kept.of(host.org)[:1]:
                    app.kept.restore(OPERATOR, kept.workspace, name)
            elif action == "grow":
                app.workspaces.resize(OPERATOR, directory.workspace("acme", name), "large", None)
            else:
                keep = [True] * (action == "remove")
                getattr(app.workspaces, action)(OPERATOR, directory.workspace("acme", name), *keep)
        assert all(
            each.limit is None or each.used <= each.limit for each in app.workspaces.sizes.quotas(host.org, None)
        )
    assert len(host.volumes) >= 2


@given(st.binary(max_size=60))
def test_what_a_workspace_says_of_its_repositories_stays_text(said):
    assert all(each.path.isprintable() for each in read_findings(said + b"\0end"))
    assert read_findings(b"0 0 0 /a\x001 0 2 /b c\0- - - /d\0end") == [
        Unpushed("/b c", "1 uncommitted file, 2 stashed changes"),
        Unpushed("/d", "git cannot read it"),
    ]
    with pytest.raises(Conflict):
        read_findings(said + b"\0")
