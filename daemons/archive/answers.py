"""The archive's verbs, and who may use each."""

import io
import logging
import os
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec

from appliance.audit import fetches, index, onward, search, traffic
from appliance.audit.checkpoints import Keyring
from appliance.audit.export import write_bundle, write_export
from appliance.audit.formats import Sender
from appliance.audit.segments import Position, lines_since
from appliance.audit.shelf import Shelf
from appliance.audit.tail import POLL_SECONDS, Tail
from appliance.audit.verify import verify_chain
from appliance.config import Record
from appliance.errors import ApplianceError, Forbidden, Unavailable
from appliance.policy import rehearsal, spend
from appliance.wire import archive as wire
from appliance.wire.calls import Done, Failed
from appliance.wire.codec import Message
from daemons.archive.upkeep import NICENESS, TROUBLES_FILE

log = logging.getLogger(__name__)

_QUICK: set[type[Message]] = {
    wire.ListChains, wire.ReadKeys, wire.ReadCheckpoints, wire.Search, wire.SumTraffic, wire.Inspect, wire.ListFetches,
}  # fmt: skip
_LENGTHY: set[type[Message]] = {wire.Export, wire.Tail, wire.Verify, wire.SumUsage, wire.ListAttempts}
PERMITTED: dict[str | None, set[type[Message]]] = {
    "control": _QUICK | _LENGTHY,
    "forward": {wire.ReadOnward, wire.NoteDelivery},
}
QUIET_SECONDS = 20
"""A follower gets an empty line this often, so that no proxy on the way takes it for dead."""
_CHUNK_BYTES = 1 << 18


class _Chunks(io.RawIOBase):
    def __init__(self, send: Callable[[Message], None]) -> None:
        self._send = send
        send(wire.Chunk(b""))

    def write(self, data: Any) -> int:
        for start in range(0, len(data), _CHUNK_BYTES):
            self._send(wire.Chunk(bytes(data[start : start + _CHUNK_BYTES])))
        return len(data)


class Answers:
    def __init__(
        self, shelf: Shelf, index: Path, settings: Record, sender: Sender, send: Callable[[Message], None]
    ) -> None:
        self._shelf = shelf
        self._index = index
        self._settings = settings
        self._sender = sender
        self._send = send
        self._onward = onward.OnwardReader(shelf)

    def answer(self, peer: str, verb: Message) -> None:
        try:
            if type(verb) not in PERMITTED[peer]:
                raise Forbidden(f"{peer} may not ask for {type(verb).__name__}")
            if type(verb) in _LENGTHY:
                os.nice(NICENESS)
            reply = self._perform(verb) or Done()
        except ApplianceError as error:
            reply = Failed(error.status, str(error))
        except ConnectionError:
            raise
        except (OSError, ValueError) as error:
            log.error("%s failed: %s", type(verb).__name__, error)
            reply = Failed(Unavailable.status, f"cannot read the record: {error}; see `appliance audit verify`")
        self._send(reply)

    def _perform(self, verb: Message) -> Message | None:
        shelf = self._shelf
        match verb:
            case wire.ListChains(org):
                return wire.ChainNames(
                    {each: shelf.org_of(each) for each in ([shelf.chain_of(org)] if org else shelf.names())}
                )
            case wire.ReadKeys():
                return wire.Texts(shelf.keys().split())
            case wire.ReadCheckpoints(chains):
                return wire.Texts(shelf.notes(chains))
            case wire.Search(chains, selection, limit, after):
                with search.reading(self._index) as database:
                    return wire.Found(search.search(shelf, database, chains, selection, limit, after))
            case wire.SumTraffic(chains, first, last, top):
                with search.reading(self._index) as database:
                    return wire.TrafficSums(traffic.report(database, chains, first, last, top))
            case wire.ListFetches(chains, wanted):
                with search.reading(self._index) as database:
                    reached = index.positions(database)
                    positions = {chain: reached.get(chain, Position()) for chain in chains}
                    return wire.FetchesFound(fetches.report(shelf, database, positions, wanted))
            case wire.Export(order, True):
                write_bundle(shelf, order, self._sender, _Chunks(self._send), self._index)
            case wire.Export(order):
                write_export(shelf, order, self._sender, _Chunks(self._send).write)
            case wire.Tail():
                self._tail(verb)
            case wire.Verify(chains):
                return wire.Verdicts([verify_chain(shelf, chain, Keyring.parse(shelf.keys())) for chain in chains])
            case wire.SumUsage(chain, since):
                sums: dict[spend.Heading, spend.Totals] = {}
                for heading, totals in spend.recorded_rows(lines_since(shelf.folder(chain), since)):
                    sums[heading] = sums.get(heading, spend.Totals()).plus(totals)
                return wire.UsageSums(list(sums.items()), shelf.horizon(chain))
            case wire.ListAttempts(chain, since):
                counts = Counter[rehearsal.Attempt]()
                for attempt, count in rehearsal.attempts(lines_since(shelf.folder(chain), since), since):
                    counts[attempt] += count
                return wire.Attempts(list(counts.items()), shelf.horizon(chain))
            case wire.Inspect():
                return self._inspect()
            case wire.ReadOnward(collector, cursor) if collector in self._settings.forward:
                start = onward.last_delivery(shelf, collector).cursor if cursor is None else cursor
                return wire.Onward(*self._onward.read(start))
            case wire.NoteDelivery(collector, cursor, problem) if collector in self._settings.forward:
                onward.note_delivery(shelf, collector, cursor, problem)
            case _:
                raise Forbidden("the inventory names no such collector")
        return None

    def _tail(self, verb: wire.Tail) -> None:
        def folders() -> list[Path]:
            return list(map(self._shelf.folder, self._shelf.names() if verb.later_chains_too else verb.chains))

        tail, chunks = Tail(folders, verb.selection), _Chunks(self._send)
        lines, written = iter(tail.newest(verb.count)), time.monotonic()
        while True:
            while some := list(islice(lines, 500)):
                chunks.write(b"\n".join(some) + b"\n")
                written = time.monotonic()
            if not verb.follow:
                return
            time.sleep(POLL_SECONDS)
            lines = iter([b""]) if time.monotonic() > written + QUIET_SECONDS else tail.fresh()

    def _inspect(self) -> wire.Inspected:
        troubles, collectors, lengths = [], [], {}
        with suppress(OSError, ValueError):
            troubles = msgspec.json.decode((self._index / TROUBLES_FILE).read_bytes(), type=list[str])
        for chain in self._shelf.names() if self._settings.forward else ():
            with suppress(OSError, ValueError):
                lengths[chain] = self._shelf.length(chain)
        for name, address in self._settings.forward.items():
            last = onward.last_delivery(self._shelf, name)
            waiting = sum(max(0, length - last.seq(chain)) for chain, length in lengths.items())
            collectors.append(wire.CollectorState(name, address, waiting, last.time, last.problem))
        return wire.Inspected(troubles, collectors)
