"""An Ansible callback that shows one line a step, and of a failure only its cause.

Ansible loads this file by path, where `appliance` may not be importable.
"""

import json
import re
import time
from typing import Any

from ansible import context
from ansible.plugins.callback import CallbackBase

_USERINFO = re.compile(r"(?<=://)[^/\s]*@")
_NOTEWORTHY_SECONDS = 3


class CallbackModule(CallbackBase):  # type: ignore[misc]
    CALLBACK_VERSION = 2.0
    CALLBACK_TYPE = "stdout"
    CALLBACK_NAME = "progress"

    def __init__(self) -> None:
        super().__init__()
        self.began = self.task_began = time.monotonic()
        self.changed = "would change" if context.CLIARGS["check"] else "changed"
        self.changes = 0
        self.last_words: dict[str, list[str]] = {}

    def v2_playbook_on_task_start(self, task: Any, is_conditional: bool) -> None:
        self.task_began = time.monotonic()
        if "slow" in task.tags and not context.CLIARGS["check"]:
            print(f"{'...':>12}  {task.name}", flush=True)

    def v2_runner_on_ok(self, result: Any) -> None:
        if result.task.action.endswith("debug"):
            for note in result.result["msg"]:
                self._show(result, "note", note)
        elif "last_words" in result.task.tags:
            self.last_words[result.host.vars["appliance_host"]] = json.loads(result.result["stdout"])["notes"]
        elif result.is_changed():
            self.changes += 1
            self._show(result, self.changed, self._title(result))
        elif "quiet" not in result.task.tags:
            self._show(result, "ok", self._title(result))

    def v2_runner_on_failed(self, result: Any, ignore_errors: bool = False) -> None:
        if ignore_errors:
            return
        self._show(result, "FAILED", result.task.name)
        for outcome in result.result.get("results") or [result.result]:
            if outcome.get("failed", True):
                cause = outcome.get("stderr") or outcome.get("stdout") or outcome.get("msg") or ""
                for line in "\n".join(cause if isinstance(cause, list) else [str(cause)]).splitlines():
                    self._show(result, "", line)

    def v2_runner_on_unreachable(self, result: Any) -> None:
        self._show(result, "FAILED", str(result.result.get("msg", "")).strip())
        self._show(result, "", "Check that `ssh` logs in to this host with a key, and knows its host key.")

    def v2_playbook_on_stats(self, stats: Any) -> None:
        if not (stats.failures or stats.dark):
            steps = {0: "Nothing", 1: "1 step"}.get(self.changes, f"{self.changes} steps")
            print(f"\n{steps} {self.changed} ({time.monotonic() - self.began:.0f} s).", flush=True)
        # Not wrapped, so that whatever is to be copied stays in one piece.
        for host, paragraphs in self.last_words.items():
            for paragraph in paragraphs if host == "localhost" else [f"On {host}:", *paragraphs]:
                print(f"\n{paragraph}", flush=True)

    def _title(self, result: Any) -> str:
        seconds = time.monotonic() - self.task_began
        return f"{result.task.name}{f' ({seconds:.0f} s)' if seconds >= _NOTEWORTHY_SECONDS else ''}"

    def _show(self, result: Any, status: str, text: str) -> None:
        host = result.host.vars["appliance_host"]
        place = "" if host == "localhost" else f"{host}: "
        print(f"{status:>12}  {place}{_USERINFO.sub('', text)}", flush=True)
