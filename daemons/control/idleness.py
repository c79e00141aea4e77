"""Stopping workspaces that nobody uses. In doubt, as when a daemon does not answer, a workspace is left running."""

import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import NamedTuple

from appliance.errors import NotFound
from appliance.names import SYSTEM
from appliance.policy.settings import NO_LIMIT
from appliance.wire import attach, hostd, model
from daemons.control.context import Context
from daemons.control.directory import Actor, Workspace
from daemons.control.workspaces import Workspaces

LONGEST_GAP = 30
"""Seconds between two looks at a workspace."""
BUSY_CPUS = 0.05
_SETTING_UP = "EXISTS (SELECT 1 FROM jobs WHERE workspace_id = workspaces.id AND jobs.state = 'running')"


class _Look(NamedTuple):
    taken: float
    activity: hostd.Activity
    attached: bool
    last_used: float


def _attached() -> list[str]:
    return attach.ATTACH.ask(attach.ListAttached(), attach.Attached, timeout=3, patience=0).workspace_ids


def _called_a_model(workspace: Workspace, seconds: float) -> bool:
    question = model.ListModelsUsed(workspace.org_id, workspace.id, time.time() - seconds)
    return bool(model.MODEL.ask(question, model.ModelsUsed, timeout=10, patience=0).models)


class Idleness:
    def __init__(self, context: Context, workspaces: Workspaces, clock: Callable[[], float] = time.monotonic) -> None:
        self._context = context
        self._workspaces = workspaces
        self._clock = clock
        self._looks: dict[str, _Look] = {}
        """Lost at a restart of control, which gives every workspace its whole time again."""

    def _allowance(self, org_id: str, owner_id: str | None) -> float | None:
        layers = self._context.policies.layers(self._context.directory.org_of(org_id), owner_id)
        minutes = layers.effective("idle_minutes").value
        return None if minutes == NO_LIMIT else 60 * float(minutes)

    def stop_idle(self) -> None:
        allowance, store = cache(self._allowance), self._context.store
        with store.transaction():
            running = store.rows(Workspace, f"SELECT * FROM workspaces WHERE state = 'running' AND NOT {_SETTING_UP}")
            timed = {w: seconds for w in running if not w.throwaway and (seconds := allowance(w.org_id, w.owner_id))}
        self._looks = {each.id: self._looks[each.id] for each in timed if each.id in self._looks}
        due = [each for each, seconds in timed.items() if self._is_due(each, seconds)]
        self._look(due)
        for workspace in due:
            if self._is_idle(workspace, timed[workspace]) and not _called_a_model(workspace, timed[workspace]):
                with suppress(NotFound):
                    self._stop(workspace, timed[workspace])

    def _is_due(self, workspace: Workspace, seconds: float) -> bool:
        last = self._looks.get(workspace.id)
        return last is None or self._clock() - last.taken >= min(LONGEST_GAP, seconds / 4)

    def _is_idle(self, workspace: Workspace, seconds: float) -> bool:
        last = self._looks.get(workspace.id)
        return last is not None and last.taken - last.last_used >= seconds

    def _look(self, workspaces: list[Workspace]) -> None:
        if not workspaces:
            return
        verb = hostd.ObserveActivity([each.id for each in workspaces])
        found = self._context.ask_hostd(verb, hostd.Activities, patience=0).by_workspace
        attached, now = set(_attached()), self._clock()
        for workspace in workspaces:
            last = self._looks.pop(workspace.id, None)
            if workspace.id in found:
                look = _Look(now, found[workspace.id], workspace.id in attached, now)
                self._looks[workspace.id] = (
                    look._replace(last_used=last.last_used) if last and _quiet(last, look) else look
                )

    def _stop(self, workspace: Workspace, seconds: float) -> None:
        with self._workspaces.held(workspace) as workspace:
            # Once more, since stopping those before it may have taken a while.
            self._look([workspace])
            if self._is_idle(workspace, seconds):
                self._workspaces.stop(Actor(SYSTEM), workspace, f"it was idle for {seconds / 60:g} minutes")


def _quiet(earlier: _Look, later: _Look) -> bool:
    """What was open at either look may have been open for all the time between."""
    spent = later.activity.cpu_seconds - earlier.activity.cpu_seconds
    return (
        not any(look.attached or look.activity.busy for look in (earlier, later))
        and earlier.activity.entries == later.activity.entries
        and 0 <= spent <= BUSY_CPUS * max(1, later.taken - earlier.taken)
    )
