import os

import pytest

from appliance.agent.executor import Search
from appliance.agent.sandbox import local
from appliance.agent.tools.base import Conditions
from appliance.errors import Forbidden, Invalid
from tests.agent.sandbox.site import TOOLS, WRITING


def test_no_path_leads_out_of_the_workspace(site):
    site.sh("echo out > ../outside/f; ln -s ../outside d; ln -s ../outside/f f; ln -s ../outside/new n; ln -s real in")
    for path in ("../outside/f", str(site.outside / "f"), "d/f", "f", "n", "d/../outside/f", "~/.gitconfig"):
        for tool, more in (("read", {}), ("write", {"content": "x"}), ("search", {})):
            with pytest.raises(Forbidden, match="outside the workspace"):
                site.call(tool, path=path, **more)
    site.sh("ln ../outside/f hard")
    for path in ("in", "hard"):
        site.call("write", path=str(site.root / path), content="new")
    assert site.sh("cat real hard ../outside/*; readlink in") == "newnewout\nreal\n"
    assert site.using(lambda executor: TOOLS["read"].prepare({"path": "./in"}, executor)).paths == ("in", "real")


@pytest.mark.parametrize("swap", ["rm -r d; ln -s ../outside d", "ln -sf ../../outside/f d/f"])
def test_a_link_that_is_swapped_in_after_the_check_is_not_followed(site, swap):
    site.sh("mkdir d; echo in > d/f; echo out > ../outside/f")

    async def work(executor):
        path = await executor.resolve("d/f")
        site.sh(swap)
        for use in (executor.read(path, 100), executor.write(path, b"x")):
            with pytest.raises(Forbidden, match="link"):
                await use
        assert await executor.search(Search("out", ".", "", False, 9)) == []

    site.using(work)
    assert (site.outside / "f").read_text() == "out\n"


def test_what_is_not_a_plain_file_is_refused_at_once(site):
    os.mkfifo(site.root / "fifo")
    os.truncate(site.put("huge"), 1 << 40)
    for path, said in (("fifo", "not a plain file"), (".", "a folder"), ("huge", "larger than"), ("\0", "not a path")):
        for tool, more in (("read", {}), ("write", {"content": "x"})):
            with pytest.raises(Invalid, match=said):
                site.call(tool, path=path, **more)
    assert site.call("search", pattern="x").output == "Nothing was found."


def test_credentials_are_hidden_when_the_workspace_is_the_home(site):
    site.root = site.home
    secrets = [".appliance/keys", ".ssh/id", ".config/appliance/sign-in.json", ".netrc", "vault/credentials"]
    for path in [*secrets, ".config/plain"]:
        site.put(path, "planted")
    site.sh("ln -s vault .aws; ln -s .ssh/id link")
    for path in [*secrets, "link", ".aws/credentials"]:
        with pytest.raises(Forbidden, match="hidden"):
            site.call("read", path=path)
    assert site.call("search", pattern="planted").output == ".config/plain:1:planted"


def test_what_steers_git_or_the_agent_cannot_be_written(site):
    site.sh("git init -q; git config core.hooksPath hooks; ln -s .git/hooks link")
    for path in (
        *(".git/hooks/a", ".git/config", ".GIT/Config", ".git/commondir", ".git/modules/a/b/config", "sub/.git"),
        *("link/a", "hooks/pre-commit", ".appliance/config.toml", ".appliance", "HEAD"),
    ):
        with pytest.raises(Forbidden, match="protected"):
            site.call("write", path=path, content="x")
    for path in (".gitignore", ".git/info/exclude", "config", ".github/hooks/a"):
        assert not site.call("write", path=path, content="x").failed
    assert "hooksPath" in site.call("read", path=".git/config").output


def test_read_pages_through_a_long_file(site):
    site.put("f", "x" * 5000 + "\n" + "line\n" * 9)
    assert site.call("read", path="f", limit=1).output.endswith(
        "characters]\n[the file has 10 lines; go on with offset 2]"
    )
    assert site.call("read", path="f", offset=9, limit=None).output == "9\tline\n10\tline"


def test_search_lists_what_git_lists(site):
    site.put(".gitignore", "\ufeff*.log\r\n!keep.log\r\nbuild/\r\n/top\r\n[\r\nonly/*\r\n!only/src\r\ndeep/**/x\r\n")
    site.put("a/.gitignore", "!b.log\nlocal\n")
    names = "a.log keep.log a/b.log a/c.log a/local local top a/top build/f a/build only/f only/src/f only/src/g.log"
    for name in [*names.split(), "deep/x", "deep/e/x", "deep/y", "mine"]:
        site.put(name)
    listed = site.sh("git init -q; echo mine > .git/info/exclude; git ls-files -o --exclude-standard").split()
    assert sorted(site.call("search").output.split()) == listed
    assert site.call("search", path="a").output.split() == [name for name in listed if name.startswith("a/")]


def test_search_finds_lines_in_any_encoding_and_only_in_readable_files(site):
    site.put("src/a.py", "one\r\nNeedle\r\n\r\nneedle needle\r\n")
    site.put("src/b.ts", "needle".encode("utf-16"))
    for name in ("src/c.txt", "src/denied.py"):
        site.put(name, "needle")

    async def work(executor):
        given = {"pattern": r"\s*needle$", "path": "src", "glob": "*.{py,ts}", "ignore_case": True}
        action = await TOOLS["search"].prepare(given, executor)
        return await action.perform(Conditions(WRITING, may_read=lambda path: "denied" not in path))

    assert site.using(work).output == "src/a.py:2:Needle\nsrc/a.py:4:needle needle\nsrc/b.ts:1:needle"


def test_a_bad_pattern_is_an_error_and_not_a_hang(site, monkeypatch):
    site.put("f", "a" * 100)
    with pytest.raises(Invalid, match="not a regular expression"):
        site.call("search", pattern="(")
    monkeypatch.setattr(local, "SEARCH_SECONDS", 1)
    with pytest.raises(Invalid, match="simplify the pattern"):
        site.call("search", pattern="(a+)+b")


def test_bash_reports_how_a_command_ended(site):
    result = site.call("bash", command="echo out; echo err >&2; exit 3")
    assert (result.output, result.failed, result.exit_code) == ("out\nerr\n[exit status 3]", True, 3)
    assert site.call("bash", command="sleep 60", timeout_secs=0.05).timed_out
