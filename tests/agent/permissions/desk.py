"""A workspace, a user's folder and a person who answers, around the real pipeline, tools and executor."""

import asyncio
import json

from msgspec.structs import replace

from appliance.agent import config
from appliance.agent.conversation import ToolUse
from appliance.agent.permissions.occasion import Occasion
from appliance.agent.permissions.pipeline import Pipeline
from appliance.agent.records import Answer, Settings
from appliance.agent.sandbox.executors import open_executor
from appliance.agent.tools.base import Result
from appliance.agent.tools.catalogue import BUILT_IN

YES, NO, ALWAYS = Answer(True, actor="ann"), Answer(False, actor="ann"), Answer(True, remember=True, actor="ann")
KEY = "sk-planted-provider-key"


def bash(command):
    return "bash", {"command": command}


def write(path, content="new\n"):
    return "write", {"path": path, "content": content}


def read(path):
    return "read", {"path": path}


def verdict(outcome):
    return outcome.decision, outcome.layer, outcome.rule


def table(name, **fields):
    return f"[[{name}]]\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in fields.items())


class Desk:
    def __init__(self, root, home):
        self.root, self.home = root, home
        (root / ".appliance").mkdir(parents=True)
        home.mkdir(exist_ok=True)
        self.events, self.questions, self.warnings, self.grants, self.actions = [], [], [], [], []
        self.conditions = []
        """Of each command that was only judged."""
        self.pipeline = None

    def put(self, path, content):
        path = self.root / path
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())

    def configure(self, *texts):
        (self.home / "config.toml").write_text("\n".join(texts))

    def rules(self, *rules):
        (self.home / "permissions.toml").write_text("".join(table("rules", **rule) for rule in rules))

    def law(self, *invariants):
        self.put(".appliance/constitution.json", json.dumps({"schema_version": 1, "protected_invariants": invariants}))

    def call(self, use, posture=None, **options):
        return self.turn([use], posture, **options)[0]

    def turn(self, steps, posture=None, *, answers=None, really=False, sandbox="linux-bwrap", settings=(), **more):
        """A step is a call, or a function to run between calls. Commands are only judged, unless `really`."""
        answers = None if answers is None else list(answers)

        async def ask(question):
            self.questions.append(question)
            answer = answers.pop(0)
            return answer() if callable(answer) else answer

        async def record(event):
            self.events.append(event)

        async def reported():
            return sandbox

        async def run():
            loaded = config.load(self.home)
            async with open_executor(self.root, loaded, self.home, [KEY]) as executor:
                if not really:
                    executor.sandbox = reported
                occasion = Occasion(
                    "thread_1", "turn_1", loaded, self.home,
                    Settings(**{"allow_shell": True, "permission_posture": posture, **dict(settings)}), executor,
                    [tool if really or tool.kind != "shell" else self._only_judged(tool) for tool in BUILT_IN],
                    record, None if answers is None else ask, None, frozenset(self.grants), self.grants.append,
                    self.warnings.append,
                )  # fmt: skip
                self.pipeline = await Pipeline.open(replace(occasion, **more))
                return [await self._step(step) for step in steps]

        return asyncio.run(run())

    async def _step(self, step):
        if callable(step):
            done = step()
            return await done if asyncio.iscoroutine(done) else done
        return await self.pipeline.call(ToolUse("call_1", *step), lambda _, made: self.actions.append(made), len)

    def _only_judged(self, tool):
        async def perform(conditions):
            self.conditions.append(conditions)
            return Result("judged")

        async def prepare(given, executor):
            return replace(await tool.prepare(given, executor), perform=perform)

        return replace(tool, prepare=prepare)
