"""What the agent reports, and when."""

import asyncio
import json
import subprocess
import threading
import time
from contextlib import nullcontext
from datetime import UTC, datetime, timedelta
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import msgspec
import pytest

from appliance.agent import editing, model
from appliance.agent.local import Computer, open_runtime
from appliance.agent.providers import openai
from appliance.agent.telemetry import batches, delivery, reporting, schema
from appliance.errors import Invalid
from tests.agent.scripted import Step, call

MARK = "zebra"
MOMENT = datetime(2030, 1, 2, 3, 4, 5, tzinfo=UTC)


@pytest.fixture
def collector():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.got.append(self.rfile.read(int(self.headers["content-length"])))
            server.heads.append(f"{self.requestline}\n{self.headers}")
            self.wfile.write(b"HTTP/1.0 %d Any\r\nLocation: /elsewhere\r\n" % server.status)
            while server.dripping.is_set():
                self.wfile.write(b"Slow: yes\r\n")
                time.sleep(0.1)
            self.wfile.write(b"\r\n")

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.got, server.heads, server.status, server.dripping = [], [], 204, threading.Event()
        server.url = f"http://127.0.0.1:{server.server_port}/"
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server
        server.dripping.clear()
        server.shutdown()


@pytest.fixture
def run(user, monkeypatch):
    """One runtime in this process, from its opening to its close, with a turn for each prompt."""
    monkeypatch.setattr("os.environ", user.env)
    monkeypatch.setattr(model, "FIRST_WAIT", 0.001)
    monkeypatch.setattr(reporting, "SECONDS", 60)

    async def session(prompts, meanwhile):
        async with open_runtime(Computer(user.home, user.workspace), "tui") as runtime:
            for prompt in prompts:
                thread = runtime.create_thread({"auto_approve": True, "allow_shell": True, "title": prompt})
                async for _ in runtime.follow(runtime.start_turn(thread.id, prompt)):
                    pass
            meanwhile(runtime)

    return lambda *prompts, meanwhile=lambda _: None: asyncio.run(session(prompts, meanwhile))


def kept(user):
    file = user.home / "telemetry" / "dryrun.jsonl"
    return file.read_bytes().splitlines(keepends=True) if file.exists() else []


def test_by_default_nothing_is_imported_or_made_whatever_a_project_says(user, collector):
    (user.workspace / ".appliance").mkdir()
    (user.workspace / ".appliance/config.toml").write_text(f"telemetry = true\ntelemetry_endpoint = '{collector.url}'")
    assert user.run("agent", "telemetry").stdout.startswith("Telemetry is off.\n\nWhile it is on")
    assert not list(user.home.iterdir())
    user.env["PYTHONPROFILEIMPORTTIME"] = "1"
    imported = user.run("agent", "exec", "--auto", "go").stderr
    assert "appliance.agent.local" in imported and "agent.telemetry" not in imported
    assert not list(user.home.rglob("*telemetry*"))

    user.env["APPLIANCE_TELEMETRY"] = "1"
    assert "agent.telemetry" in user.run("agent", "exec", "--auto", "go").stderr
    assert (len(kept(user)), collector.got) == (1, [])


def test_nothing_that_was_planted_is_sent(user, provider, collector, run, monkeypatch):
    def crash(*_):
        raise type(f"{MARK}Error", (Exception,), {})(f"{MARK} crashed")

    user.workspace = user.workspace.rename(user.workspace.with_name(f"{MARK}-repository"))
    subprocess.run(["git", "init", "-qb", f"{MARK}-branch", user.workspace], check=True)
    user.env |= {"OWN_KEY": f"{MARK}-key-0123456789", "USER": MARK}
    own = f"base_url = '{provider.url}/v1'\napi_key_env = 'OWN_KEY'\nmodel = '{MARK}-model'"
    user.configure(
        f"telemetry = true\ntelemetry_endpoint = '{collector.url}'\nprovider = '{MARK}'\n[providers.{MARK}]\n{own}"
    )
    monkeypatch.setattr(batches, "__version__", f"1.2.3+{MARK}.4")
    provider.says(call("write", path=f"{MARK}.py", content=f"{MARK} = 1"), call(f"{MARK}_tool"))
    provider.says(call("bash", command=f"git status; sleep 9 # {MARK}", timeout_secs=0.1), Step(MARK, status=503), MARK)
    provider.says(Step(f"{MARK} is refused", status=401))
    provider.says(lambda _: monkeypatch.setattr(openai.OpenAI, "call_for", crash) or call("read", path=f"{MARK}.py"))
    with pytest.raises(Exception, match="crashed"):
        run(f"{MARK} works", f"{MARK} fails", f"{MARK} crashes", meanwhile=crash)

    assert all(
        f"{MARK}{tail}" in str([provider.requests, provider.headers[0].items()]) for tail in ("-model", "-key", ".py")
    )
    [body] = collector.got
    written = b"".join(file.read_bytes() for file in (user.home / "telemetry").iterdir())
    assert MARK not in f"{body}{collector.heads}{written}".lower()
    batch = json.loads(body)
    *others, end = batch["events"]
    assert (batch["app_version"], end["providers"], end["exit_class"]) == ("1.2.3", ["custom"], "panic")
    assert others == [
        {"event": "install_or_upgrade", "kind": "install", "previous_version": None},
        {"event": "session_start", "source": "interactive"},
        {"event": "panic", "site": "other"},
        {"event": "panic", "site": "providers"},
    ]
    assert {name: count for name, count in (end["counters"] | end["errors"]).items() if count} == {
        "turns": 3, "tool_calls": 4, "approval_auto_allowed": 2,
        "auth_failed": 1, "provider_http_5xx": 1, "tool_denied_by_policy": 1, "tool_timeout": 1,
    }  # fmt: skip
    assert sum(end["turn_wall"].values()) == 3


def test_no_field_of_the_schema_takes_free_text():
    def strings(node):
        if isinstance(node, dict):
            assert node.get("type") != "object" or node["additionalProperties"] is False
            yield from [node] * (node.get("type") == "string")
        for inner in node.values() if isinstance(node, dict) else node if isinstance(node, list) else ():
            yield from strings(inner)

    patterns = {each["pattern"] for each in strings(msgspec.json.schema(schema.Batch))}
    assert len(patterns) == 3  # A version, an hour and an id.


@pytest.mark.parametrize(
    ("saved", "variable", "on"),
    [
        ("true", None, True), ("true", " TRUE ", True), (None, "1", True), (None, None, False), ("false", "1", False),
        ("true", "0", False), ("true", "", False), ("true", "perhaps", False),
    ],
)  # fmt: skip
def test_a_no_always_wins_and_only_a_saved_one_erases(user, run, saved, variable, on):
    user.configure("telemetry = true")
    run()
    user.configure(f"telemetry = {saved}" if saved else "")
    user.env |= {} if variable is None else {"APPLIANCE_TELEMETRY": variable}
    run()
    assert len(kept(user)) == (0 if saved == "false" else 1 + on)


def test_an_agent_that_a_command_starts_inherits_the_no(user, provider, run):
    user.env["APPLIANCE_TELEMETRY"] = "0"
    provider.says(call("bash", command="echo is $APPLIANCE_TELEMETRY"))
    run("go")
    assert provider.results() == ["is 0"]


def test_turning_it_off_erases_all_binds_a_running_agent_and_outlasts_an_upgrade(user, run, monkeypatch):
    user.env["APPLIANCE_TELEMETRY"] = "1"
    run()
    said = []
    run(meanwhile=lambda _: said.append(user.run("agent", "config", "set", "telemetry", "false").stdout))
    assert "Telemetry is off." in said[0] and not (user.home / "telemetry").exists()
    monkeypatch.setattr(batches, "__version__", "9.0.0")
    editing.change(user.home, "model", "other")
    run()
    assert not (user.home / "telemetry").exists()


def test_a_dry_run_is_what_a_server_would_get_and_makes_no_client(user, run, collector, monkeypatch):
    monkeypatch.setattr(reporting, "now", lambda: MOMENT)
    monkeypatch.setattr(time, "process_time", lambda: 0.1)
    user.configure("telemetry = true")
    with monkeypatch.context() as patch:
        made = []
        patch.setattr(HTTPConnection, "__init__", lambda *_, **__: made.append(1))
        run()
        run()
        assert not made
    editing.change(user.home, "telemetry_endpoint", collector.url)
    run()
    assert collector.got == kept(user)[1:]
    assert json.loads(collector.got[0])["sent_at"] == "2030-01-02T03:00:00Z"


def test_the_dry_run_file_stays_small_and_whole(tmp_path, monkeypatch):
    monkeypatch.setattr(delivery, "LARGEST_DRY_RUN", 100)
    for number in range(40):
        delivery.keep(tmp_path, b'{"n": %d}\n' % number)
        content = (tmp_path / "dryrun.jsonl").read_text()
        assert len(content) <= 100 and [json.loads(line) for line in content.splitlines()][-1] == {"n": number}


def test_the_id_lasts_ninety_days_and_a_change_of_version_is_told_once(tmp_path, monkeypatch):
    def batch(day, version="1.9.0"):
        monkeypatch.setattr(batches, "__version__", version)
        return schema.parse(batches.encoded(tmp_path, "exec", [], MOMENT + timedelta(day)))

    ids = [batch(day).install_id for day in (0, 89, 90, 179, 5)]
    assert [ids.index(each) for each in ids] == [0, 0, 2, 2, 4]
    assert [batch(5, version).events for version in ("1.10.0", "1.10.0", "1.9.0")] == [
        [schema.InstallOrUpgrade("upgrade", "1.9.0")],
        [],
        [schema.InstallOrUpgrade("downgrade", "1.10.0")],
    ]
    (tmp_path / "install.json").write_text(f'{{"id": "{MARK}", "made": "2030-01-07", "version": "1.9.0"}}')
    assert batch(5).install_id not in (*ids, MARK)


@pytest.mark.parametrize("status", [307, 503])
def test_there_is_one_attempt(user, run, collector, status):
    collector.status = status
    user.configure(f"telemetry = true\ntelemetry_endpoint = '{collector.url}'")
    run()
    assert (len(collector.got), kept(user)) == (1, [])


def test_a_server_that_never_finishes_does_not_keep_the_agent(user, collector):
    collector.dripping.set()
    user.configure(f"telemetry = true\ntelemetry_endpoint = '{collector.url}'")
    assert user.run("agent", "exec", "go").stdout == "Done.\n"
    assert len(collector.got) == 1


def test_plain_http_is_for_loopback_only(user, run, monkeypatch, capsys):
    sent = []
    monkeypatch.setattr(delivery, "send", lambda url, *_: sent.append(url))
    good = ["https://a.test/v1/telemetry/acme", "http://localhost:1/", "http://[::1]:1/"]
    bad = [
        "http://a.test/",
        "http://10.0.0.1/",
        "http://localhost.a.test/",
        "https://me:pw@a.test/",
        "a.test",
        "http://[",
    ]
    for url in good + bad:
        user.configure(f"telemetry = true\ntelemetry_endpoint = '{url}'")
        run()
        with pytest.raises(Invalid, match="loopback only") if url in bad else nullcontext():
            editing.change(user.home, "telemetry_endpoint", url)
    assert (sent, kept(user)) == (good, [])
    assert capsys.readouterr().err.count("no telemetry was sent") == len(bad)


def test_a_folder_that_cannot_be_written_costs_only_the_batch(user, provider, run):
    user.configure("telemetry = true")
    (user.home / "telemetry").touch()
    run("go")
    assert len(provider.requests) == 1
