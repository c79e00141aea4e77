"""Telemetry from a runtime's opening to its close. Nothing that goes wrong here changes how the agent ends."""

import sqlite3
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from appliance.agent import config as configuration
from appliance.agent import signals
from appliance.agent.locks import changing_settings
from appliance.agent.records import now
from appliance.agent.runtime import Runtime
from appliance.agent.telemetry import batches, delivery, schema
from appliance.agent.telemetry.tally import Tally
from appliance.errors import ApplianceError

SECONDS = 3


@contextmanager
def reporting(runtime: Runtime, home: Path, surface: schema.Surface) -> Iterator[None]:
    tally = Tally(surface)
    runtime.store.events.listeners.append(tally.hear)
    runtime.on_fault = tally.fault
    failed, crashed = True, False
    try:
        yield
        failed = surface == "exec" and tally.last_turn_failed
    except ApplianceError:
        raise
    except Exception as error:
        crashed = True
        tally.fault(error)
        raise
    finally:
        ending: schema.Exit = "panic" if crashed else "signal" if signals.heard else "error" if failed else "clean"
        with suppress(ApplianceError, OSError, sqlite3.Error):
            _report(home, surface, tally.events(ending))


def _report(home: Path, surface: schema.Surface, events: list[schema.Event]) -> None:
    deadline, folder = time.monotonic() + SECONDS, home / configuration.TELEMETRY_FOLDER
    # It may have been turned off meanwhile, and what that erased must not be made again.
    with changing_settings(home, seconds=1):
        if not configuration.telemetry_is_on(config := configuration.load(home)):
            return
        try:
            url = delivery.checked_endpoint(config.telemetry_endpoint)
        except ApplianceError as error:
            print(f"Warning: no telemetry was sent: {error}", file=sys.stderr)
            return
        folder.mkdir(0o700, exist_ok=True)
        batch = batches.encoded(folder, surface, events, now())
        if not url:
            delivery.keep(folder, batch)
    if url and (left := deadline - time.monotonic()) > 0:
        delivery.send(url, batch, left)
