"""What `appliance ssh-config` writes, as the user's file and a shell see it."""

import codecs
import shlex
import sys
from types import SimpleNamespace

import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

from appliance.cli import ssh_config
from appliance.cli.sign_in import SignIn
from appliance.cli.ssh_config import aliases, proxy_command, with_include, without_include
from appliance.cli.tunnel import parse_host
from appliance.errors import Invalid, Unavailable

KEY = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5"
LINES = st.sampled_from([b"Host work", b"  User me", b"# caf\xe9", b"", b"Include other/*", b"Match all"])


@given(st.lists(LINES), st.sampled_from([b"\n", b"\r\n"]), st.sampled_from([b"", codecs.BOM_UTF8]))
def test_the_users_file_gains_one_first_line_and_loses_only_that(lines, ending, mark):
    before = mark + ending.join(lines)
    after = with_include(before)
    assert after.removeprefix(mark).splitlines() == [b"Include appliance/config", *ending.join(lines).splitlines()]
    assert with_include(after) == after
    assert without_include(after) == before


def test_an_include_that_holds_for_every_host_is_left_where_it_is():
    moved = b'# mine\nInclude "~/.ssh/appliance/config"\nHost work\n'
    assert with_include(moved) == moved
    assert with_include(b"Host work\nInclude appliance/config\n").startswith(b"Include")


@given(st.text(" '\"$`\\%!;é/a", min_size=1))
def test_any_path_of_the_program_is_one_word(folder):
    program = f"/{folder}/appliance"
    command = proxy_command(program, windows=False).removesuffix(" tunnel '%h'")
    assert shlex.split(command % ()) == [program]
    assert command.startswith("'") or not set("$`") & set(command)


def test_windows_gets_double_quotes_alone():
    assert proxy_command(r"C:\Users\A B\appliance.exe", windows=True) == r'"C:\Users\A B\appliance.exe" tunnel %h'


def test_hosts_name_their_organisation_only_where_they_must():
    workspaces = [{"name": name, "org": org} for name, org in [("a", "x"), ("b", "x"), ("b", "y"), ("c\nHost", "x")]]
    assert aliases(workspaces) == ["a.appliance", "b.x.appliance", "b.y.appliance"]
    assert [parse_host(host, None) for host in aliases(workspaces)] == [(None, "a"), ("x", "b"), ("y", "b")]
    assert parse_host("Demo", "acme") == ("acme", "demo")
    for host in ("a.b.c.appliance", "a.other", "../a", ""):
        with pytest.raises(Invalid):
            parse_host(host, "acme")


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(sys, "argv", [sys.executable])
    monkeypatch.setattr(ssh_config, "signed_in", lambda: SignIn("https://appliance.test"))
    (tmp_path / ".ssh").mkdir()

    def run(*words, key=KEY):
        monkeypatch.setattr(ssh_config, "call", lambda _, path: {"key": key} if path == "ssh-host-key" else [])
        return CliRunner().invoke(ssh_config.ssh_config, words).exception

    return run


def test_a_linked_file_keeps_its_link_and_mode(tmp_path, run):
    kept = tmp_path / "dotfile"
    kept.write_text("Host work")
    kept.chmod(0o640)
    (tmp_path / ".ssh/config").symlink_to(kept)
    assert run() is None
    assert (kept.read_text(), kept.stat().st_mode & 0o777) == ("Include appliance/config\nHost work", 0o640)
    assert (tmp_path / ".ssh/appliance/known_hosts").read_text() == f"appliance {KEY}\n"
    assert run("--remove") is None
    assert kept.read_text() == "Host work" and not list((tmp_path / ".ssh/appliance").iterdir())


def test_nothing_is_written_from_a_bad_key_or_over_a_file_that_is_not_text(tmp_path, run):
    assert isinstance(run(key=f"{KEY}\n* {KEY}"), Unavailable)
    (tmp_path / ".ssh/config").write_text("Host work", "utf-16")
    assert "save it as UTF-8" in str(run())
    assert [path.name for path in (tmp_path / ".ssh").iterdir()] == ["config"]
    assert (tmp_path / ".ssh/config").read_text("utf-16") == "Host work"


@pytest.mark.parametrize("platform", ["linux", "win32"])
def test_permissions_are_left_to_windows_and_private_elsewhere(tmp_path, run, monkeypatch, platform):
    monkeypatch.setattr(ssh_config, "sys", SimpleNamespace(platform=platform))
    monkeypatch.setattr(ssh_config, "_program", lambda: "/bin/appliance")
    config = tmp_path / ".ssh/config"
    config.write_text("Host work")
    before = config.stat().st_ino
    assert run() is None
    assert config.read_text() == "Include appliance/config\nHost work"
    assert (config.stat().st_ino == before) == (platform == "win32")
    usual = (tmp_path / ".ssh").stat().st_mode & 0o777
    assert (tmp_path / ".ssh/appliance").stat().st_mode & 0o777 == (usual if platform == "win32" else 0o700)
    assert run("--remove") is None
    assert config.read_text() == "Host work"
