"""The one owner of state. It serves the API, publishes policy, and keeps the host in line with both."""

import asyncio
import os
import socket
from typing import Any

import uvicorn
from anyio import to_thread

from appliance import paths
from appliance.audit.room import allocate
from appliance.config import load_config
from appliance.wire import audit, hostd
from appliance.wire.policy import CONFIRM_SECONDS, ENFORCERS
from daemons.common.process import HEARTBEAT_SECONDS, Watchdog, begin, listen, peer_name
from daemons.common.threads import repeat, serve
from daemons.control.api import app
from daemons.control.context import Context
from daemons.control.images.services import SWEEP_SECONDS
from daemons.control.services import Services
from daemons.control.store import Store

RECONCILE_SECONDS = 1
RESERVE_BYTES = 16 << 20
REQUEST_THREADS = 400
KEEP_ALIVE_SECONDS = 3600
"""Longer than the front door keeps an idle connection, so that a request never crosses our closing of it."""


class FrontDoorsListener(socket.socket):
    """Its requests say where their clients are, which nobody else is believed about."""

    def accept(self) -> tuple[socket.socket, Any]:
        connection, address = super().accept()
        if peer_name(connection) != "frontdoor":
            connection.close()
            raise ConnectionAbortedError
        return connection, address


def reserve_space() -> None:
    """So that the operator can still work on a full disk. Closing a file would drop SQLite's locks on it."""
    for path in (paths.DATABASE, paths.DATABASE.with_name(f"{paths.DATABASE.name}-wal")):
        allocate(os.open(path, os.O_WRONLY), 0, path.stat().st_size + RESERVE_BYTES)


def assemble() -> Services:
    context = Context(load_config(), Store(paths.DATABASE), hostd.ask, audit.ask)
    reserve_space()
    services = Services(context)

    def subscribe(connection: socket.socket) -> None:
        with connection:
            daemon = peer_name(connection)
            if daemon is not None and daemon in ENFORCERS:
                context.publisher.serve(connection, daemon)

    context.publisher.publish()
    serve(listen(paths.POLICY_SOCKET, 0o666), subscribe)
    serve(listen(paths.CHECKS_SOCKET, 0o666), services.push_checks.serve)
    serve(listen(paths.ADMISSIONS_SOCKET, 0o666), services.desk.serve)
    serve(listen(paths.CHAT_TERMS_SOCKET, 0o666), services.chats.serve)
    repeat(services.push_checks.remove_throwaways, RECONCILE_SECONDS, services.push_checks.finished)
    repeat(context.publisher.confirm, CONFIRM_SECONDS)
    repeat(context.journal.flush, RECONCILE_SECONDS, context.journal.wake)
    repeat(services.reconcile, RECONCILE_SECONDS)
    repeat(services.snapshots.finish_interrupted, RECONCILE_SECONDS)
    repeat(services.kept.expire, RECONCILE_SECONDS)
    repeat(services.idleness.stop_idle, RECONCILE_SECONDS)
    repeat(services.images.sweep, SWEEP_SECONDS)
    repeat(services.tidy, RECONCILE_SECONDS)
    repeat(services.refusals.take_report, 0)
    return services


async def feed_while_responsive(services: Services) -> None:
    watchdog = Watchdog()
    while True:
        await asyncio.sleep(HEARTBEAT_SECONDS)
        await asyncio.to_thread(services.context.store.value, "SELECT 1")
        watchdog.feed()


async def main() -> None:
    begin("control")
    # Opened first, so that callers queue while the rest starts.
    operator_socket = listen(paths.OPERATOR_SOCKET, 0o600)
    web_socket = FrontDoorsListener(fileno=listen(paths.WEB_SOCKET, 0o666).detach())
    to_thread.current_default_thread_limiter().total_tokens = REQUEST_THREADS
    services = assemble()
    feeding = asyncio.create_task(feed_while_responsive(services))
    config = uvicorn.Config(
        app.create(services),
        log_config=None,
        access_log=False,
        lifespan="off",
        ws="none",
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=3,
    )
    await uvicorn.Server(config).serve([operator_socket, web_socket])
    feeding.cancel()


if __name__ == "__main__":
    asyncio.run(main())
