import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from appliance.cli.copying import parse_place
from appliance.cli.pinning import parse_fingerprint
from appliance.cli.sign_in import parse_origin
from appliance.errors import Invalid


@pytest.mark.parametrize(
    ("typed", "origin"),
    [
        (" Appliance.Example.com ", "https://appliance.example.com"),
        ("HTTPS://a.example:443/join#secret", "https://a.example"),
        ("appliance.localhost:8443/", "https://appliance.localhost:8443"),
        ("https://bücher.example.", "https://xn--bcher-kva.example"),
    ],
)
def test_an_address_is_taken_as_people_type_it(typed, origin):
    assert parse_origin(typed) == origin


@pytest.mark.parametrize("typed", ["", "http://a.example", "https://me:pw@a.example", "a.example:port", "a b", "[::1"])
def test_other_addresses_are_refused(typed):
    with pytest.raises(Invalid):
        parse_origin(typed)


@given(st.binary(min_size=32, max_size=32), st.sampled_from([":", " "]), st.sampled_from(["", "sha256 Fingerprint="]))
def test_a_fingerprint_is_taken_as_any_tool_prints_it(digest, separator, label):
    assert parse_fingerprint(f"{label}{digest.hex(separator)}\n") == digest.hex(":").upper()


@pytest.mark.parametrize(
    ("text", "windows", "place"),
    [
        ("demo:", False, ("demo", "")),
        ("demo:/a:b", True, ("demo", "/a:b")),
        ("./a:b", False, (None, "./a:b")),
        ("c:x", False, ("c", "x")),
        ("C:\\Users\\x", True, (None, "C:\\Users\\x")),
        ("c:/x", True, (None, "c:/x")),
        ("\\\\?\\C:\\x", True, (None, "\\\\?\\C:\\x")),
        ("[c]:x", True, ("c", "x")),
    ],
)
def test_a_colon_ends_a_workspaces_name_but_not_a_drives(text, windows, place):
    assert parse_place(text, windows) == place


def test_no_command_imports_what_only_unix_or_a_host_has():
    program = """
import importlib, pkgutil, sys, types
import click, ssl, subprocess, truststore
for name in "termios tty pty fcntl pwd grp resource daemons twisted fastapi httpx psutil zstandard".split():
    sys.modules[name] = None
sys.modules["appliance.cli.tty_posix"] = types.ModuleType("chosen by the system")
import appliance.cli
for found in pkgutil.iter_modules(appliance.cli.__path__, "appliance.cli."):
    if found.name.rpartition(".")[2] not in ("terminal", "tty_posix", "tty_windows"):
        print(importlib.import_module(found.name).__name__)
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=False)
    assert (done.stderr, "appliance.cli.remote_terminal" in done.stdout) == ("", True)
