"""`appliance agent exec --ws`: the turn runs on the appliance, and its events are followed from here."""

import asyncio
import json
import posixpath
import re
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from appliance.agent.headless import Events, Job
from appliance.cli.client import call, in_org, stream
from appliance.errors import ApplianceError, Conflict, NotFound, Unavailable

SILENT_SECONDS = 45
RECONNECT_SECONDS = 60
"""For so long, the appliance or the way to it may be down without the run being given up."""


def _is_named(path: str, folder: str) -> bool:
    """A folder that is not absolute is in the home folder, whose name depends on the image."""
    wanted = posixpath.normpath(folder if folder.startswith(("/", "~")) else f"~/{folder}")
    return wanted in (path, re.sub("^(/root|/home/[^/]+)", "~", path))


@dataclass(frozen=True)
class Hosted:
    workspace: str
    org: str | None
    folder: str | None

    def _path(self, *parts: str, **query: str) -> str:
        return in_org(self.org, "workspaces", self.workspace, "agent", "v1", *parts, **query)

    def _to_resume(self, prefix: str | None) -> dict[str, Any]:
        """With no id, the latest: of the folder, if one is named."""
        every = "true" if prefix is not None else "false"
        threads = call("GET", self._path("threads", limit="1000", include_archived=every))
        if prefix is None and self.folder:
            threads = [each for each in threads if _is_named(each["workspace"], self.folder)]
        found: list[dict[str, Any]] = [
            each
            for each in threads
            if (each["latest_turn_id"] if prefix is None else each["id"].startswith(prefix.strip().lower()))
        ]
        if not found:
            which = repr(prefix) if prefix is not None else "to continue" + f" in {self.folder}" * bool(self.folder)
            raise NotFound(f"{self.workspace} has no thread {which}")
        if prefix is not None and len(found) > 1:
            raise Conflict(f"several threads start with {prefix!r}; give more of the id")
        return found[0]

    def _begin(self, job: Job) -> tuple[dict[str, Any], dict[str, Any]]:
        used_tools = False
        if job.latest or job.resume is not None:
            thread = self._to_resume(job.resume)
            thread = call("PATCH", self._path("threads", thread["id"]), job.thread) if job.thread else thread
            messages = call("GET", self._path("sessions", thread["id"]))["messages"]
            used_tools = any(block["type"] == "tool_use" for message in messages for block in message["content"])
        else:
            thread = call("POST", self._path("threads"), job.thread | {"workspace": self.folder})
        body = job.settings(used_tools) | {"prompt": job.prompt, "watcher": "nobody"}
        return thread, call("POST", self._path("threads", thread["id"], "turns"), body)["turn"]

    def _follow(self, turn: dict[str, Any]) -> Iterator[dict[str, Any]]:
        seq, heard = turn["after_seq"], time.monotonic()
        while True:
            try:
                path = self._path("threads", turn["thread_id"], "events", since_seq=str(seq))
                with stream("GET", path, seconds=SILENT_SECONDS) as reply:
                    held = b""
                    for piece in reply:
                        heard, (*lines, held) = time.monotonic(), (held + piece).split(b"\n")
                        for event in (json.loads(line[5:]) for line in lines if line.startswith(b"data:")):
                            seq = event["seq"]
                            if event["turn_id"] == turn["id"]:
                                yield event
                                if event["event"] == "turn.completed":
                                    return
            except Unavailable as error:
                if time.monotonic() - heard > RECONNECT_SECONDS:
                    raise Unavailable(f"{error}; the turn may still be running in {self.workspace}") from None
            time.sleep(0.25)

    async def run(self, job: Job, stop: asyncio.Event) -> Events:
        thread, turn = await asyncio.to_thread(self._begin, job)
        yield {"event": "thread.started", "payload": {"thread": thread}}
        loop, events = asyncio.get_running_loop(), asyncio.Queue[dict[str, Any] | Exception]()

        def follow() -> None:
            with suppress(RuntimeError):  # The run has ended.
                try:
                    for event in self._follow(turn):
                        loop.call_soon_threadsafe(events.put_nowait, event)
                except Exception as error:
                    loop.call_soon_threadsafe(events.put_nowait, error)

        async def interrupt_when_told() -> None:
            await stop.wait()
            path = self._path("threads", thread["id"], "turns", turn["id"], "interrupt")
            try:
                with suppress(Conflict):
                    await asyncio.to_thread(call, "POST", path, seconds=10)
            except ApplianceError as error:
                events.put_nowait(Unavailable(f"the turn could not be interrupted, and may still be running: {error}"))

        threading.Thread(target=follow, daemon=True).start()
        waiting = asyncio.create_task(interrupt_when_told())
        try:
            while not isinstance(event := await events.get(), Exception):
                if event["event"] == "turn.completed" and not thread["workspace"].startswith("/"):
                    # Its folder is found when its first turn starts.
                    with suppress(ApplianceError):
                        thread |= await asyncio.to_thread(call, "POST", self._path("threads", thread["id"], "resume"))
                yield event
                if event["event"] == "turn.completed":
                    return
            raise event
        finally:
            waiting.cancel()
