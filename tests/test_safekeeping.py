import sys

import pytest

from appliance import safekeeping
from appliance.errors import ApplianceError

SECRET = b"\x00\r\n" + b"a long secret " * 1000

# Stands in for macOS's `security`, and notes its arguments.
SECURITY = """#!/bin/sh
cd "$(dirname "$0")"; echo "$@" >> ../arguments
[ "$1" = -i ] && set -- $(cat)
case $1 in
add-*) echo "$7" > "$5" ;;
find-*) cat "$5" || exit 44 ;;
delete-*) rm "$5" || exit 44 ;;
esac
"""


def test_a_secret_is_kept_from_other_users_replaced_and_forgotten(tmp_path):
    path = tmp_path / "made" / "key"
    assert safekeeping.fetch(path) is None
    safekeeping.keep(path, b"old")
    path.parent.chmod(0o755)
    safekeeping.keep(path, SECRET)
    assert safekeeping.fetch(path) == SECRET
    assert (path.stat().st_mode & 0o777, path.parent.stat().st_mode & 0o777) == (0o600, 0o700)
    safekeeping.forget(path)
    safekeeping.forget(path)
    assert list(path.parent.iterdir()) == []


def test_the_keychain_holds_the_only_key_and_no_argument_shows_it(tmp_path, monkeypatch):
    program, path = tmp_path / "keychain" / ".security", tmp_path / "made" / "key"
    program.parent.mkdir()
    program.write_text(SECURITY)
    program.chmod(0o700)
    monkeypatch.setattr(safekeeping, "SECURITY", str(program))
    monkeypatch.setattr(sys, "platform", "darwin")
    safekeeping.keep(path, b"old")
    safekeeping.keep(path, SECRET)
    assert safekeeping.fetch(path) == SECRET
    assert b"secret" not in path.read_bytes()
    (item,) = program.parent.glob("[0-9a-f]*")
    assert item.read_text().strip() not in (tmp_path / "arguments").read_text()

    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(ApplianceError, match="damaged"):
        safekeeping.fetch(path)
    safekeeping.forget(path)
    assert not item.exists()
    assert not path.exists()
