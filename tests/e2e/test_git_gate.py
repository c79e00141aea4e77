"""The validation gate, as a pusher and an approver meet it."""

import hashlib
import time

import pytest

from tests.e2e.driving import eventually
from tests.e2e.git_driving import DEV
from tests.git.pushes import made_up_token

TOKEN = made_up_token(7)


@pytest.fixture
def gated(team):
    """Sets policy, and returns it to the defaults afterwards."""
    undo = []

    def change(command, back):
        team.cli(command)
        undo.append(back)

    change("policy set gate.enabled true", "policy unset gate.enabled")
    yield change
    for command in reversed(undo):
        team.cli(command)


def said_by(push, status):
    said = push.communicate(timeout=30)[0].decode()
    assert bool(push.returncode) == bool(status), said
    return said


def test_a_secret_is_refused_by_place_and_never_repeated_or_kept(team, gated):
    repo = team.repo()
    repo.run(f"change a; git push -q; change config.py 'a = 1'; change config.py 'key = \"{TOKEN}\"'")
    commit = repo.head()
    said = repo.refused("git rm -q config.py; change b; git push")
    assert f"commit {commit[:12]}, config.py, line 2: a secret" in said
    assert "git rebase -i" in said
    assert commit[:12] in team.event("git.push", outcome="deny")["findings"][0]
    assert TOKEN not in said + team.lab.run("cat /var/log/appliance/*.log /var/lib/appliance/audit/*/*").stdout
    assert "missing" in repo.upstream("cat-file", "--batch-check", input=commit)
    kept = (
        f"for m in /var/lib/appliance/git/mirrors/*/*; do echo {commit} | git --git-dir $m cat-file --batch-check; done"
    )
    assert set(team.lab.run(kept).stdout.splitlines()) == {f"{commit} missing"}

    gated("policy set gate.secrets warn", "policy unset gate.secrets")
    assert "warning (secrets)" in repo.run("git push")
    assert repo.label(commit)[0]["gate"]["checks"]["secrets"] == "warn"


def test_a_secret_in_lfs_never_leaves(team, gated):
    repo = team.repo()
    repo.run(f"git lfs track '*.bin'; change clean.bin {repo.name}; git push -q; change data.bin {TOKEN}")
    assert f"commit {repo.head()[:12]}, data.bin, line 1: a secret" in repo.refused("git push")
    assert team.hub.has_lfs_object(repo.full_name, f"{repo.name}\n".encode())
    said = repo.refused("git lfs push origin main")
    assert hashlib.sha256(f"{TOKEN}\n".encode()).hexdigest() in said
    assert "holds a secret" in said
    assert not team.hub.has_lfs_object(repo.full_name, f"{TOKEN}\n".encode())


def test_a_held_push_completes_when_approved_and_the_approval_covers_nothing_else(team, gated):
    gated("gate add branch main", "gate rm branch main")
    repo = team.repo("--rewrite")
    repo.run("change a 'the new line'; git push -q origin HEAD:unprotected; change a 'a newer line'")
    before, push = repo.refs(), repo.spawn("git push")
    request = team.pending_push()
    assert "+a newer line" in team.cli(f"approvals show {request['id']}").stdout
    assert repo.refs() == before
    # Others are not kept waiting by it.
    repo.run("git push -q origin HEAD~:refs/heads/meanwhile")
    team.cli(f"approvals allow {request['id']}")
    assert f"appliance approvals allow {request['id']}" in said_by(push, 0)
    gate = repo.label("main")[0]["gate"]
    assert (gate["verdict"], gate["approver"], gate["request"]) == ("approved", "operator", request["id"])

    # The very same push again needs a new approval, and one that is given up on can be repeated once it has one.
    repo.upstream("update-ref", "refs/heads/main", before["refs/heads/main"])
    push = repo.spawn("exec git push")
    second = team.pending_push()
    push.terminate()
    said_by(push, 1)
    team.cli(f"approvals allow {second['id']}")
    push = repo.spawn("change b; git push")
    third = team.pending_push()
    team.cli(f"approvals deny {third['id']}")
    assert "was denied by operator" in said_by(push, 1)
    repo.run("git push -q origin HEAD~:main")
    assert len({request["id"], second["id"], third["id"]}) == 3


def test_strict_holds_every_push_with_its_lfs_objects_and_a_revocation_cuts_it(team):
    repo = team.repo()
    team.cli(f"policy set profile strict --member {DEV}")
    content = f"strict {repo.name}"
    push = repo.spawn(f"git lfs track '*.bin'; change data.bin '{content}'; git push")
    request = team.pending_push()
    assert not team.hub.has_lfs_object(repo.full_name, f"{content}\n".encode())
    team.cli(f"approvals allow {request['id']}")
    said_by(push, 0)
    assert team.hub.has_lfs_object(repo.full_name, f"{content}\n".encode())

    alone = f"echo alone {repo.name} > alone.bin; git add alone.bin; git push -q; git lfs push --object-id origin "
    alone += hashlib.sha256(f"alone {repo.name}\n".encode()).hexdigest()
    assert "approvals allow" in repo.refused(alone)
    assert not team.hub.has_lfs_object(repo.full_name, f"alone {repo.name}\n".encode())
    team.cli(f"approvals allow {team.pending_push()['id']}")
    repo.run(alone)
    assert team.hub.has_lfs_object(repo.full_name, f"alone {repo.name}\n".encode())

    push = repo.spawn("change b; git push")
    request = team.pending_push()
    team.cli(f"repo revoke {repo.full_name}")
    began = time.monotonic()
    assert "is not granted to you" in said_by(push, 1)
    assert time.monotonic() - began < 2
    team.cli(f"approvals deny {request['id']}")
    team.cli(f"policy unset profile --member {DEV}")


def test_the_organisations_commands_run_on_the_pushed_tree_in_a_throwaway_workspace(team, gated):
    def add(name, command, options=""):
        team.lab.run(f"appliance gate add command {name} {options} --org {team.name} -- '{command}'")

    repo = team.repo()
    add("lint", f"touch ~/mark; ! git push {repo.url} HEAD:refs/heads/x 2>/dev/null && {{ ! grep -r TODO src; }} | cat")
    repo.run("change .gitattributes 'src export-ignore'; change src/a TODO")
    said = repo.refused("git push")
    assert "lint ended with status 1" in said
    assert "| src/a:TODO" in said
    repo.run("echo done > src/a; change b; git push -q; test ! -e ~/mark")

    gated("policy set gate.commands warn", "policy unset gate.commands")
    add("lint", "sleep 60", "--timeout 1s")
    assert "lint was stopped after 1 s" in repo.refused("change c; git push")
    team.cli("gate rm command lint")
    eventually(lambda: [each["name"] for each in team.json("ws list")] == [team.home.name])
