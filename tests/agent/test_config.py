import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from appliance.agent import config, editing, log
from appliance.audit.checkpoints import Keyring
from appliance.audit.events.agent import AgentCredential
from appliance.audit.offline import verify_export
from appliance.errors import ApplianceError
from tests.agent.scripted import KEY, call


def test_a_saved_key_is_private_used_recorded_and_never_shown(user, provider, tmp_path):
    del user.env["ANTHROPIC_API_KEY"]
    assert KEY not in user.run("agent", "config", "key", KEY, status=1).stderr
    assert "history" in user.run("agent", "config", "key", "anthropic", KEY, status=1).stderr
    user.run("agent", "config", "key", "anthropic", stdin=f"\ufeff{KEY}\r\n")
    user.run("agent", "exec", "go")
    assert provider.headers[0]["x-api-key"] == KEY
    holding = [file for file in user.home.rglob("*") if file.is_file() and KEY.encode() in file.read_bytes()]
    assert [file.stat().st_mode & 0o777 for file in holding] == [0o600]

    report = user.run("agent", "doctor", "--json").stdout
    assert KEY not in report
    found = json.loads(report)
    assert (found["ok"], found["api_key"]["source"], found["base_url"]) == (True, "saved", provider.url)
    assert found["sandbox"]["kind"] == "linux-bwrap"

    user.run("agent", "config", "key", "anthropic", "--remove")
    assert not holding[0].exists()
    file = user.home / "audit.log"
    assert [json.loads(line)["action"] for line in file.read_text().splitlines()] == ["save", "clear"]
    assert "ok, 2 lines" in user.run("audit", "verify", str(file)).stdout
    file.write_text(file.read_text().replace("save", "SAVE"))
    assert "line 1" in user.run("audit", "verify", str(file), status=1).stdout


def test_a_log_that_cannot_be_written_is_reported(user, provider):
    (user.home / "audit.log.lock").mkdir()
    provider.says(call("write", path="a", content="b"))
    assert "could not be written to the audit log" in user.run("agent", "exec", "--auto", "go").stderr


def test_the_doctor_names_a_broken_file(user):
    (user.home / "permissions.toml").write_text("[[rules]\n")
    assert "permissions.toml" in user.run("agent", "doctor", status=1).stdout


def verdicts(home):
    keys, found = Keyring.parse((home / log.PUBLIC_KEY_FILE).read_text()), []
    for file in sorted(home.glob("audit*.log")):
        with file.open("rb") as lines, file.with_suffix(".log.checkpoint").open("rb") as proof:
            found += [each.problem or each.lines for each in verify_export(file.name, lines, proof, keys)]
    return found


def append(home):
    return log.Log(home).append(AgentCredential(chain="", action="save", provider="p"))


def test_the_log_takes_many_writers_and_rolls_over(tmp_path, monkeypatch):
    monkeypatch.setattr(log, "ROLL_BYTES", 3000)
    with ThreadPoolExecutor(4) as pool:
        assert not any(pool.map(append, [tmp_path] * 24))
    assert len(verdicts(tmp_path)) > 1
    assert sum(verdicts(tmp_path)) == 24


def test_the_log_goes_on_after_a_crash_and_never_signs_a_change(tmp_path):
    append(tmp_path)
    state = (tmp_path / "audit.log.frontier").read_bytes()
    append(tmp_path)
    (tmp_path / "audit.log.frontier").write_bytes(state)
    assert append(tmp_path) is None
    assert verdicts(tmp_path) == [3]

    file = tmp_path / log.FILE
    file.write_text("".join(file.read_text().splitlines(keepends=True)[:2]))
    assert "not as the agent left it" in append(tmp_path)
    cut, fresh = verdicts(tmp_path)
    assert ("removed" in cut, fresh) == (True, 1)


def test_a_change_keeps_the_rest_of_the_file(tmp_path):
    file = tmp_path / "config.toml"
    file.write_bytes(b"\xef\xbb\xbf# mine\r\nmodel = 'old' # why\r\n")
    editing.change(tmp_path, "Sandbox-Mode", "read-only")
    editing.change(tmp_path, "providers.my-own.context_tokens", "8000")
    editing.change(tmp_path, "allow_shell", "Off")
    found = config.load(tmp_path)
    assert (found.model, found.sandbox_mode, found.allow_shell) == ("old", "read-only", False)
    assert found.providers["my-own"].context_tokens == 8000
    before = file.read_text()
    assert "# mine" in before
    for key, value, cause in [
        ("sandbox_mod", "x", "did you mean sandbox_mode"),
        ("sandbox_mode", "open", "not a value"),
        ("providers.a.api_key", "x", "config key"),
    ]:
        with pytest.raises(ApplianceError, match=cause):
            editing.change(tmp_path, key, value)
    assert file.read_text() == before
    editing.change(tmp_path, "model", None)
    assert config.load(tmp_path).model is None
