"""`appliance agent` as a user runs it: a process with a home of its own and an empty environment."""

import json
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import httpx2
import psutil

from tests.agent.scripted import KEY

ROOT = Path(__file__).parents[2]
APPLIANCE = [sys.executable, "-P", "-c", "from appliance.cli.main import main; main()"]
TOKEN = "runtime-token-for-tests"


def wait_for(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.02)
    return found


def running(marker):
    return [each for each in psutil.process_iter(["cmdline"]) if each.info["cmdline"] == ["sleep", marker]]


class User:
    def __init__(self, folder, provider):
        self.provider, self.workspace = provider, folder / "project"
        self.home = folder / "user" / ".appliance"
        self.workspace.mkdir()
        self.home.mkdir(parents=True)
        self.env = {
            "PATH": "/usr/bin:/bin",
            "HOME": str(self.home.parent),
            "PYTHONPATH": str(ROOT),
            "ANTHROPIC_BASE_URL": provider.url,
            "ANTHROPIC_API_KEY": KEY,
        }

    def use_openai(self):
        del self.env["ANTHROPIC_BASE_URL"], self.env["ANTHROPIC_API_KEY"]
        self.env |= {"OPENAI_BASE_URL": f"{self.provider.url}/v1", "OPENAI_API_KEY": KEY}

    def configure(self, text):
        (self.home / "config.toml").write_text(text)

    def spawn(self, *words, **options):
        streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen([*APPLIANCE, *words], env=self.env, cwd=self.workspace, **streams | options)

    def run(self, *words, stdin="", status=0):
        with self.spawn(*words) as process:
            try:
                stdout, stderr = process.communicate(stdin, timeout=120)
            finally:
                process.kill()
        assert process.returncode == status, (process.returncode, stdout, stderr)
        assert "Traceback" not in stderr
        return subprocess.CompletedProcess(words, status, stdout, stderr)

    def stream(self, *words, status=0):
        return lines_of(self.run("agent", "exec", "--output-format", "stream-json", *words, status=status).stdout)

    @contextmanager
    def server(self, *words, token=TOKEN):
        words += ("--auth-token", token) if token else ()
        with self.spawn("agent", "app-server", "--http", "--port", "0", *words) as process:
            try:
                line = process.stdout.readline()
                assert line, process.stderr.read()
                headers = {"authorization": f"Bearer {token}"} if token else {}
                with Api(base_url=line.split()[-1], headers=headers, timeout=60, trust_env=False) as api:
                    api.process = process
                    yield api
            finally:
                process.kill()
            process.said = process.stdout.read() + process.stderr.read()
            assert "Traceback" not in process.said, process.said


def lines_of(output):
    """Of stream-json, which always ends in the same way."""
    lines = [json.loads(line) for line in output.splitlines()]
    assert [line["type"] for line in lines if line["type"] in ("metadata", "done")] == ["metadata", "done"]
    assert [line["type"] for line in lines[-2:]] == ["metadata", "done"]
    return lines


class Api(httpx2.Client):
    def call(self, method, path, body=None, status=200):
        response = self.request(method, path, json=body)
        assert response.status_code == status, response.text
        return response.json() if response.content else None

    def thread(self, **settings):
        """Its path."""
        return f"/v1/threads/{self.call('POST', '/v1/threads', settings, 201)['id']}"

    def turn(self, thread, prompt="Go", **settings):
        return self.call("POST", f"{thread}/turns", {"prompt": prompt} | settings, 201)["turn"]

    def events(self, thread, until="turn.completed", since=0, **options):
        """Up to the first of that name."""
        found = []
        with self.sse(f"{thread}/events", params={"since_seq": since} | options.pop("params", {}), **options) as frames:
            for frame in frames:
                found.append(json.loads(frame.data))
                assert (frame.id, frame.event) == (str(found[-1]["seq"]), found[-1]["event"])
                if frame.event == until:
                    return found
        raise AssertionError(f"the stream ended before {until}")

    def finished(self, thread, turn):
        return self.events(thread, since=turn["after_seq"])[-1]["payload"]["turn"]
