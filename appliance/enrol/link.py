"""The agent's one connection to the front door: making it, knowing when it is dead, and reporting over it."""

import asyncio
import logging
import random
import socket
import sqlite3
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn
from urllib.parse import urlsplit

import msgspec
from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import InvalidStatus, WebSocketException

from appliance import __version__
from appliance.cli.dialling import reach, trusting
from appliance.cli.exchange import own_headers
from appliance.cli.refusals import refusal
from appliance.enrol import identity
from appliance.enrol.channels import Channels
from appliance.enrol.home import Home
from appliance.enrol.spool import Spool
from appliance.errors import ApplianceError, Unavailable
from appliance.text import inert
from appliance.wire.computer import CONTACT_SECONDS, MOST_REPORTS_AT_ONCE, FromHost, Profile, Receipt, Reports
from appliance.wire.stream import LARGEST_FRAME

log = logging.getLogger(__name__)

SHORTEST_PAUSE, LONGEST_PAUSE = 0.5, 30
WATCH_SECONDS = 1
QUIET_SECONDS = 20
DOUBT_SECONDS = 2
"""A link that has been quiet for this long is tested as soon as it is wanted."""
PONG_SECONDS = 10
_decode = msgspec.json.Decoder(FromHost).decode


class _Connection(ClientConnection):
    heard = 0.0

    def data_received(self, data: bytes) -> None:
        self.heard = time.time()
        super().data_received(data)


async def _pause(seconds: float, unless: asyncio.Event) -> None:
    with suppress(TimeoutError):
        await asyncio.wait_for(unless.wait(), seconds)
    unless.clear()


def _is_still_ours(connection: ClientConnection) -> bool:
    """After a change of network, the address that it was made from is gone."""
    address, _, *scope = connection.local_address
    with suppress(OSError), socket.socket(socket.AF_INET6 if scope else socket.AF_INET, socket.SOCK_DGRAM) as probe:
        probe.bind((address, 0, *scope))
        return True
    return False


class Link:
    def __init__(self, home: Home, spool: Spool, on_profile: Callable[[Profile], None]) -> None:
        self._enrolment, self._key = home.enrolment(), identity.load_key(home)
        self._spool, self._on_profile = spool, on_profile
        self.trouble: ApplianceError = Unavailable(f"{self._enrolment.origin} has not answered yet")
        self.reports_due = asyncio.Event()
        self._channels: Channels | None = None
        self._wanted = asyncio.Event()
        self._progress = asyncio.Condition()
        self._attempts = self._failed = self._batches = self._receipted = 0

    async def _until(self, done: Callable[[], object], seconds: float) -> None:
        """Or until an attempt to connect that begins from now on has failed."""
        attempts = self._attempts
        self._wanted.set()
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds), self._progress:
                await self._progress.wait_for(lambda: done() or self._failed > attempts)
        if not done():
            slow = Unavailable(f"{self._enrolment.origin} is slow to answer")
            raise slow if self._channels else type(self.trouble)(str(self.trouble))

    async def _tell(self) -> None:
        async with self._progress:
            self._progress.notify_all()

    async def channels(self, seconds: float) -> Channels:
        await self._until(lambda: self._channels, seconds)
        assert self._channels
        return self._channels

    async def catch_up(self, seconds: float) -> None:
        """Return once the host has answered a new batch of reports."""
        batches = self._batches
        self.reports_due.set()
        await self._until(lambda: self._receipted > batches, seconds)

    async def keep(self) -> NoReturn:
        pause = SHORTEST_PAUSE
        while True:
            self._attempts += 1
            began = time.monotonic()
            try:
                async with await self._connect() as connection:
                    log.info("connected")
                    await self._serve(connection)
            except (ApplianceError, OSError, WebSocketException) as error:
                known = isinstance(error, ApplianceError)
                lost = Unavailable(f"the connection to {self._enrolment.origin} was lost ({inert(error) or 'silence'})")
                before, self.trouble = self.trouble, error if isinstance(error, ApplianceError) else lost
                if str(before) != str(self.trouble) or not known:
                    log.warning("%s", self.trouble)
            if self._channels:
                self._channels.lose(str(self.trouble))
                self._channels = None
                pause = SHORTEST_PAUSE if time.monotonic() - began > LONGEST_PAUSE else pause
            else:
                self._failed = self._attempts
            await self._tell()
            await asyncio.sleep(began + SHORTEST_PAUSE - time.monotonic())
            await _pause(pause * random.uniform(0.5, 1), self._wanted)
            pause = min(pause * 2, LONGEST_PAUSE)

    async def _connect(self) -> ClientConnection:
        enrolment, place = self._enrolment, urlsplit(self._enrolment.origin)
        headers = own_headers(None) | await asyncio.to_thread(identity.proof, enrolment, self._key)
        try:
            return await connect(
                f"wss://{place.netloc}/v1/computers/{enrolment.id}/link",
                sock=await asyncio.to_thread(reach, place.hostname or "", place.port or 443),
                ssl=trusting(enrolment.ca),
                additional_headers=headers,
                user_agent_header=None,
                compression=None,
                open_timeout=identity.ANSWER_SECONDS,
                ping_interval=None,
                close_timeout=0,
                max_size=LARGEST_FRAME,
                create_connection=_Connection,
            )
        except InvalidStatus as error:
            raise refusal(error.response.status_code, bytes(error.response.body), enrolment.appliance) from None

    async def _serve(self, connection: ClientConnection) -> None:
        assert isinstance(connection, _Connection)
        channels = self._channels = Channels(connection)
        receipts = asyncio.Queue[Receipt]()
        jobs = (
            self._listen(connection, channels, receipts),
            self._report(connection, receipts),
            self._watch(connection),
        )
        tasks = list(map(asyncio.create_task, jobs))
        try:
            await self._tell()
            await asyncio.gather(*tasks)
        finally:
            for task in tasks:
                task.cancel()
            connection.transport.abort()

    async def _listen(self, connection: ClientConnection, channels: Channels, receipts: asyncio.Queue[Receipt]) -> None:
        while True:
            message = await connection.recv()
            if isinstance(message, bytes):
                channels.take(message)
                continue
            try:
                said = _decode(message)
            except ValueError:
                raise Unavailable("the appliance is of another version; install the client that it serves") from None
            if not isinstance(said, Receipt):
                raise Unavailable(inert(said.message))
            receipts.put_nowait(said)

    async def _report(self, connection: ClientConnection, receipts: asyncio.Queue[Receipt]) -> None:
        # The first batch is empty. Its receipt shows whether the spool is the one that the host knows.
        size, spool = 0, self._spool
        while True:
            self._batches += 1
            try:
                first, reports = spool.batch(size)
                batch = Reports(spool.id, first, reports, identity.system(), __version__)
                await connection.send(msgspec.json.encode(batch).decode())
                receipt = await receipts.get()
                spool.settle(receipt.spool, receipt.last)
                taken_whole = receipt.last >= first + len(reports) - 1
                more = taken_whole and len(reports) == size and spool.waiting()
                self._on_profile(receipt.profile)
            except sqlite3.Error as error:
                log.warning("the spool cannot be used: %s", error)
                await asyncio.sleep(CONTACT_SECONDS)
                continue
            self._receipted, size = self._batches, MOST_REPORTS_AT_ONCE
            await self._tell()
            if not more:
                await _pause(CONTACT_SECONDS if taken_whole else 2 * WATCH_SECONDS, self.reports_due)

    async def _watch(self, connection: _Connection) -> None:
        """It goes by the wall clock, which alone runs on during sleep."""
        while _is_still_ours(connection):
            quiet = abs(time.time() - connection.heard)
            if quiet > (DOUBT_SECONDS if self._wanted.is_set() else QUIET_SECONDS):
                heard = connection.heard
                with suppress(TimeoutError):
                    async with asyncio.timeout(PONG_SECONDS):
                        await (await connection.ping())
                if connection.heard == heard:
                    raise TimeoutError
            self._wanted.clear()
            await asyncio.sleep(WATCH_SECONDS)
        raise ConnectionError("the network has changed")
