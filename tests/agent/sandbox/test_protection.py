import sys

import pytest

from appliance.agent.executor import Command, Confinement
from appliance.agent.sandbox import places
from tests.agent.sandbox.site import WRITING

COMMIT = "echo $RANDOM > file; git add file; git commit -qm change"
NEW = "git init -q; git commit -q --allow-empty -m first"


def law(*globs):
    return Confinement("workspace-write", protected=globs)


def test_git_commits_but_cannot_be_steered(site, way):
    site.sh(f"{NEW}; echo : > .git/hooks/post-commit; chmod -x .git/hooks/post-commit; git init -q nested")
    allowed = [COMMIT, "git switch -qc hooks; git branch config; git gc -q", "echo a >> .git/info/exclude"]
    refused = [
        "echo > .git/hooks/pre-commit",
        "chmod +x .git/hooks/post-commit",
        "rm .git/hooks/post-commit",
        "git config user.name other",
        "echo >> .git/config",
        "ln .git/config c; echo >> c",
        "ln -s .git/config l; echo >> l",
        "mv .git/hooks h",
        "mv .git g",
        "echo ../g > .git/commondir",
        "echo > .git/config.worktree",
        "echo 'ref: refs/heads/a' > HEAD",
        "ln -sf ../file .git/COMMIT_EDITMSG",
        "echo > nested/.git/hooks/pre-commit",
        "mv nested moved",
        "mkdir a; echo 'gitdir: ../g' > a/.git",
        "mkdir b g2; ln -s ../g2 b/.git",
        "git init -q $TMPDIR/r; mv $TMPDIR/r/.git a",
        "mkdir .appliance",
        "mkdir .APPLIANCE",
    ]
    assert site.succeeding(allowed + refused) == allowed
    assert site.sh("git log --format=%s") == "change\nfirst\n"


def test_a_new_repository_can_be_made_but_only_a_plain_one(site, way):
    site.sh(f"cd {site.outside}; {NEW}")
    allowed = [NEW, "git config user.name Grace", f"git clone -q {site.outside} copy", "git init -q a; rm -rf a"]
    refused = [
        "git config core.fsmonitor ./run",
        "git config include.path ../more",
        "echo > .git/hooks/pre-commit",
        "mv .git/hooks/pre-commit.sample .git/hooks/pre-commit",
        "echo >> copy/.git/config",
        "mkdir h; rm -r .git/hooks; ln -s ../h .git/hooks",
    ]
    late = "cp .git/config .git/config.lock; exec 3>>.git/config.lock; mv .git/config{.lock,}; echo '[a]b' >&3"
    assert site.succeeding([*allowed, *refused, late]) == [*allowed, late]
    settings = site.sh("git config --local --list").split()
    assert settings == [*site.sh(f"git -C {site.outside} config --local --list").split(), "user.name=Grace"]


def test_a_new_repository_stays_the_commands_own_for_the_turn(site, way):
    site.sh("git init -q theirs")
    allowed = ["git init -q; git init -q a", "git config user.name Grace", "git -C a remote add origin ../b", "rm -r a"]
    claim = f"for to in /proc/{{$$,$PPID}}/fd/{{3..40}}; do printf '{site.root}/theirs/.git\\0' > $to; done; false"
    refused = ["git config core.pager ./run", "echo > .git/hooks/pre-commit", claim, "git -C theirs config user.name G"]

    async def work(executor):
        return [line for line in allowed + refused if not (await executor.run(Command(line, WRITING, 60))).status]

    assert site.using(work) == allowed
    assert site.run("git config user.name Other").status


def test_branches_can_track_the_remotes_that_are_there(site, way):
    site.sh(f"(cd {site.outside}; {NEW}; git branch a); git clone -q {site.outside} .; git config core.pager less")
    before = site.sh("cat .git/config")
    finished = site.run("git checkout -q a && git branch -m a b && git rev-parse --abbrev-ref @{u}")
    assert (finished.status, finished.stdout, finished.stderr) == (0, "origin/a\n", "")
    refused = [
        "git config branch.b.remote folder",
        "git config branch.b.pushRemote folder",
        "git config --unset core.pager",
        "git remote set-url origin folder",
        "sed '/pager/i [branch \"c\"]' .git/config > .git/config.lock; mv .git/config.lock .git/config",
    ]
    assert site.succeeding(refused) == []
    site.sh("rm .git/config.lock")
    assert site.run("git branch -m b c", law(".git/config")).status
    assert site.run("git checkout -q - && git config --remove-section branch.b").stderr == ""
    assert site.sh("cat .git/config") == before


@pytest.mark.parametrize("way", ["bwrap", "landlock", "mounts"], indirect=True)
def test_a_linked_worktree_commits_and_the_main_one_is_safe(site, way):
    site.sh(f"cd {site.outside}; {NEW}; git worktree add -q {site.root}")
    common = site.outside / ".git"
    targets = [".git", common / "config", common / "hooks/a", common / "worktrees/work/commondir", site.outside / "a"]
    refused = [*(f"echo >> {target}" for target in targets), "rm .git", f"mv {common}/worktrees {common}/w"]
    assert site.succeeding([COMMIT, *refused]) == [COMMIT]


def test_a_downloaded_pointer_opens_no_other_repository(site, way):
    site.sh(f"echo gitdir: {site.outside}/.git > .git; cd {site.outside}; {NEW}")
    assert site.succeeding(["git log", f"echo > {site.outside}/.git/a"]) == ["git log"]
    site.sh("rm .git; git init -q; echo ../.. > .git/commondir")
    assert site.succeeding(["echo > a", "echo > ../a"]) == ["echo > a"]


def test_the_agent_cannot_be_rewritten_from_a_workspace_that_holds_it(site, monkeypatch):
    monkeypatch.setattr(places, "_INSTALLATION", [site.put("venv/warden.py").parent])
    assert site.succeeding(["echo > a", "echo > venv/warden.py", "mv venv v"]) == ["echo > a"]


@pytest.mark.parametrize("way", ["bwrap", "landlock", "mounts"], indirect=True)
def test_submodules_hook_paths_and_includes_are_protected(site, way):
    site.sh(f"""
        {NEW}; (cd {site.outside}; {NEW}); git -c protocol.file.allow=always submodule -q add {site.outside} lib/sub
        mkdir -p tools/hooks; echo > more; echo > script; ln -s ../../script .git/hooks/pre-push
        git config include.path ../more; git config -f more core.hooksPath tools/hooks
    """)
    allowed = [f"cd lib/sub; {COMMIT}", "echo > tools/other"]
    targets = [".git/modules/lib/sub/config", ".git/modules/lib/sub/hooks/a", "lib/sub/.git", "tools/hooks/a", "more"]
    refused = [*(f"echo >> {path}" for path in [*targets, "script"]), "mv tools t", "mv .git/modules/lib .git/l"]
    assert site.succeeding(allowed + refused) == allowed


def test_protected_paths_cannot_be_written_made_removed_or_moved(site, way):
    site.sh("mkdir -p db real; echo old > db/schema.sql; echo old > a.lock; ln -s real linked")
    protected = law("db/schema.sql", "*.lock", "/vault/**", "docs/*.md", "linked/*.txt", "deep/er/file", "[xy]")
    allowed = ["echo > db/other", "mkdir d; echo > d/a; mv d e", "cat a.lock", "echo > real/a.md"]
    refused = [
        *(f"{change} db/schema.sql" for change in ("echo >", "rm", "chmod 0", "mv db/other", "ln -sf other")),
        "mv db elsewhere",
        "mv a.lock a",
        "echo > e/new.lock",
        "mkdir -p vault; echo > vault/new",
        "mkdir f; echo > f/new.md; mv f docs",
        "ln -s f docs",
        "ln -s f deep",
        "echo > '[xy]'",
        "echo > B.LOCK",
        "rm linked",
    ]
    assert site.succeeding(allowed + refused, protected) == allowed
    assert site.sh("cat db/schema.sql a.lock") == "old\nold\n"


def test_a_path_that_changes_during_the_call_gains_nothing(site, way):
    site.put("secret", "old")
    site.put(
        "race.py",
        """if True:
        import _thread, ctypes, os
        libc, path = ctypes.CDLL(None), ctypes.create_string_buffer(b"/dev/null")
        def swap():
            while True:
                for name in (b"secret\\0", b"/dev/null", b"public\\0"):
                    libc.strcpy(path, name)
        _thread.start_new_thread(swap, ())
        for _ in range(500):
            libc.close(libc.open(path, os.O_WRONLY | os.O_TRUNC | os.O_CREAT, 0o600))
        os._exit(0)""",
    )
    assert site.run(f"{sys.executable} -IS race.py", law("secret")).status == 0
    assert (site.root / "secret").read_text() == "old"
    assert (site.root / "public").exists()


@pytest.mark.parametrize("way", ["mounts"], indirect=True)
def test_without_landlock_what_exists_is_held_and_what_is_made_is_set_aside(site, way):
    site.sh(f"{NEW}; mkdir db; echo old > db/a.lock")
    lines = [COMMIT, "echo > db/a.lock", "mv db d", "mv .git g", "echo > .git/hooks/a", "echo >> .git/config"]
    assert site.succeeding(lines, law("*.lock")) == [COMMIT]
    finished = site.run("echo . > .git/commondir; echo > b.lock; ln -s db docs; echo > fine", law("*.lock", "docs/*"))
    assert finished.status == 1
    assert "were moved to" in finished.denied
    assert site.sh("ls") == "db\nfile\nfine\n"
    assert sorted(path.name[2:] for path in site.state.glob("set-aside-*/*")) == ["b.lock", "commondir", "docs"]
