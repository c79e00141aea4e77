"""A user's computer in a folder: a home, a workspace, and somewhere outside both."""

import asyncio
import subprocess

from appliance.agent.config import Config
from appliance.agent.executor import Command, Confinement
from appliance.agent.sandbox.executors import open_executor
from appliance.agent.tools.base import Conditions
from appliance.agent.tools.catalogue import BUILT_IN

TOOLS = {tool.spec.name: tool for tool in BUILT_IN}
WRITING = Confinement("workspace-write")
KEY = "sk-dummy-provider-key"


class Site:
    def __init__(self, top, monkeypatch):
        self.top, self.home, self.root, self.outside = top, top / "home", top / "work", top / "outside"
        self.state = self.home / ".appliance"
        self.config = Config()
        for folder in (self.state, self.root, self.outside):
            folder.mkdir(parents=True)
        (self.home / ".gitconfig").write_text("[user]\nname = Ada\nemail = ada@example.test\n")
        monkeypatch.setenv("HOME", str(self.home))
        monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)

    def put(self, path, content=b"x"):
        file = self.root / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content if isinstance(content, bytes) else content.encode())
        return file

    def sh(self, line):
        """As the user, outside any sandbox."""
        return subprocess.run(["bash", "-ec", line], cwd=self.root, check=True, capture_output=True, text=True).stdout

    def using(self, work):
        async def main():
            async with open_executor(self.root, self.config, self.state, [KEY]) as executor:
                return await work(executor)

        return asyncio.run(main())

    def run(self, line, confinement=WRITING, seconds=60, **more):
        return self.using(lambda executor: executor.run(Command(line, confinement, seconds, **more)))

    def succeeding(self, lines, confinement=WRITING):
        """Which of the lines succeed, each tried in turn by one command."""
        script = "\n".join(f"(set -e; {line}) >/dev/null; echo $?" for line in lines)
        statuses = self.run(script, confinement).stdout.split()
        return [line for line, status in zip(lines, statuses, strict=True) if status == "0"]

    def call(self, tool, **given):
        async def work(executor):
            return await (await TOOLS[tool].prepare(given, executor)).perform(Conditions(WRITING))

        return self.using(work)
