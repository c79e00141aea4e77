"""What workspaces are using. The kernel counts CPU time, so a rate takes two readings."""

import threading
import time
from typing import NamedTuple

from appliance.wire import hostd
from daemons.control.context import Context

SHORTEST_SPAN, LONGEST_SPAN = 1, 60


class _Sample(NamedTuple):
    taken: float
    cpu_seconds: float
    cpus: float | None


class Gauges:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._lock = threading.Lock()
        self._samples: dict[str, _Sample] = {}

    def read(self, workspace_ids: list[str]) -> dict[str, tuple[hostd.Reading, float | None]]:
        """For each that is running: its reading, and the CPUs that it kept busy since a recent one."""
        verb = hostd.Gauge(workspace_ids, ports=False)
        readings = self._context.ask_hostd(verb, hostd.Readings, patience=0).by_workspace
        now = time.monotonic()
        with self._lock:
            self._samples = {key: each for key, each in self._samples.items() if now - each.taken < LONGEST_SPAN}
            return {key: (each, self._rate(key, each.cpu_seconds, now)) for key, each in readings.items()}

    def _rate(self, workspace_id: str, cpu_seconds: float, now: float) -> float | None:
        last = self._samples.get(workspace_id)
        if last is None or cpu_seconds < last.cpu_seconds:
            self._samples[workspace_id] = _Sample(now, cpu_seconds, None)
        elif now - last.taken >= SHORTEST_SPAN:
            cpus = (cpu_seconds - last.cpu_seconds) / (now - last.taken)
            self._samples[workspace_id] = _Sample(now, cpu_seconds, cpus)
        return self._samples[workspace_id].cpus
