"""Reads the record for control and the forwarder. Each caller gets a process, so that none waits for another."""

import logging
import os
import select
import socket
import socketserver
import time
from contextlib import suppress
from functools import reduce
from operator import or_
from typing import Any

from appliance import __version__, paths
from appliance.audit.formats import Sender
from appliance.audit.shelf import Shelf
from appliance.config import load_config
from appliance.wire.codec import Channel, decoder_for
from daemons.archive.answers import PERMITTED, Answers
from daemons.common.process import HEARTBEAT_SECONDS, Watchdog, begin, listen, peer_name
from daemons.common.threads import in_background

log = logging.getLogger(__name__)

_VERBS = decoder_for(reduce(or_, set().union(*PERMITTED.values())))


def _end_with(connection: socket.socket) -> None:
    """Work that its caller has given up is not finished."""
    poller = select.poll()
    poller.register(connection, select.POLLRDHUP)
    poller.poll()
    os._exit(0)


class Server(socketserver.ForkingMixIn, socketserver.UnixStreamServer):
    max_children = 1000

    def __init__(self) -> None:
        super().__init__("", socketserver.BaseRequestHandler, bind_and_activate=False)
        self.socket.close()
        self.socket = listen(paths.ARCHIVE_SOCKET, 0o666)
        self._config = load_config()
        self._sender = Sender(self._config.domain, __version__)
        self._watchdog, self._fed = Watchdog(), 0.0

    def verify_request(self, request: Any, client_address: Any) -> bool:
        return peer_name(request) in PERMITTED

    def finish_request(self, request: Any, client_address: Any) -> None:
        self.socket.close()
        # Again, so that this process too ends with its parent.
        begin("archive")
        in_background(_end_with, request)
        channel = Channel(request, _VERBS)
        answers = Answers(Shelf(), paths.INDEX, self._config.record, self._sender, channel.send)
        with suppress(OSError):
            while True:
                answers.answer(peer_name(request) or "", channel.receive())

    def service_actions(self) -> None:
        super().service_actions()
        if time.monotonic() > self._fed + HEARTBEAT_SECONDS:
            self._fed = time.monotonic()
            self._watchdog.feed()


if __name__ == "__main__":
    begin("archive")
    server = Server()
    log.info("started")
    server.serve_forever()
