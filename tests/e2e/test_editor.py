"""VS Code in a workspace: its launcher, and its answers through the front door."""

from types import SimpleNamespace

import pytest

from appliance.door.origins import EDITOR, Site
from appliance.paths import EDITOR_LAUNCHER, EDITOR_SOCKET
from tests.e2e.driving import Org, Workspace
from tests.e2e.web_driving import CONSOLE, Person

START = f"{EDITOR_LAUNCHER} {EDITOR_SOCKET}"


@pytest.fixture(scope="module")
def desk(lab):
    org = Org(lab)
    owner = Person.invited(org, "owner@editor.test")
    workspace = Workspace(org, owner.api("POST", "orgs/-/workspaces", {"name": "code"}))
    # The editor may lean on none of these.
    workspace.run("rm /usr/bin/node /usr/lib/*/libstdc++.so* /usr/lib/*/libuv.so* /usr/lib/*/libicu*", root=True)
    workspace.run("git init -q app")
    yield SimpleNamespace(owner=owner, workspace=workspace, url=Site(workspace.id, EDITOR).origin(CONSOLE))
    org.remove()


def editors(desk):
    return desk.workspace.run("pgrep -af '[e]ntry.js --socket'", check=False).stdout.splitlines()


def test_the_editor_opens_on_the_one_repository_for_its_owner_alone(lab, desk):
    assert "workbench" not in Person(lab).get(desk.url).body.decode()
    assert editors(desk) == []
    page = desk.owner.get(desk.url)
    assert (page.status, page.url) == (200, f"{desk.url}/?folder=/home/dev/app")
    assert "workbench" in page.body.decode()
    assert desk.url.replace("code-", "{{port}}-") in page.body.decode()
    assert desk.owner.get(f"{desk.url}/proxy/61002/").status == 403
    with desk.owner.websocket(f"{desk.url}/?reconnectionToken=1&reconnection=false&skipWebSocketFrames=false") as open:
        assert open.response.status_code == 101


def test_the_launcher_keeps_one_editor_and_replaces_it_only_when_it_must(desk):
    run = desk.workspace.run
    run(f"{START} transfer")
    [first] = editors(desk)
    run(f"{START} transfer")
    assert editors(desk) == [first]

    run(f"{START} no-transfer & {START} no-transfer && wait $!")
    [second] = editors(desk)
    assert "--disable-file-downloads" in second and "--disable-file-downloads" not in first

    run(f"kill -KILL -- -{second.split()[0]}; test -S {EDITOR_SOCKET} && {START} transfer")
    assert len(editors(desk)) == 1
    assert desk.owner.get(f"{desk.url}/healthz").status == 200
    assert "Usage" in run(f"{START} sometimes", check=False).stderr


def test_an_image_without_glibcs_loader_is_told_what_the_editor_needs(desk):
    # The shell of a musl image runs, and the editor's Node does not.
    done = desk.workspace.run(
        f"loader=$(echo /lib64/ld-linux*); real=$(readlink -f $loader); rm $loader; $real /bin/sh {START} transfer; "
        "status=$?; $real /bin/ln -s $real $loader; exit $status",
        root=True,
        check=False,
    )
    assert (done.returncode, "glibc 2.28" in done.stderr, "musl" in done.stderr) == (1, True, True)
