"""What the archive can be asked. It reads the record for the daemons that cannot, and writes none of it."""

from datetime import date, datetime

import msgspec

from appliance import paths
from appliance.audit import fetches
from appliance.audit.export import Order
from appliance.audit.onward import Cursor
from appliance.audit.search import Page, Place
from appliance.audit.selection import Selection
from appliance.audit.traffic import Traffic
from appliance.audit.walk import Verdict
from appliance.packages.names import Selector
from appliance.policy.rehearsal import Attempt
from appliance.policy.spend import Row
from appliance.wire.calls import Daemon
from appliance.wire.codec import Message

ARCHIVE = Daemon("the record's archive", paths.ARCHIVE_SOCKET)


class ListChains(Message):
    org: str | None = None
    """Only the chain of the latest organisation that had this name."""


class ChainNames(Message):
    chains: dict[str, str | None]
    """Each with its organisation's name."""


class ReadKeys(Message):
    pass


class ReadCheckpoints(Message):
    chains: list[str]


class Texts(Message):
    texts: list[str]


class Search(Message):
    chains: list[str]
    selection: Selection
    limit: int
    after: Place | None


class Found(Message):
    page: Page


class SumTraffic(Message):
    chains: list[str]
    first: date
    last: date
    top: int


class TrafficSums(Message):
    traffic: Traffic


class ListFetches(Message):
    chains: list[str]
    wanted: Selector


class FetchesFound(Message):
    found: fetches.Found


class Export(Message):
    """Answered by chunks, of which the first is empty, and then by `Done`."""

    order: Order
    bundle: bool


class Tail(Message):
    """Answered like an export."""

    chains: list[str]
    selection: Selection
    count: int
    follow: bool
    later_chains_too: bool = False


class Chunk(Message):
    data: bytes


class Verify(Message):
    chains: list[str]


class Verdicts(Message):
    verdicts: list[Verdict]


class SumUsage(Message):
    chain: str
    since: datetime


class UsageSums(Message):
    rows: list[Row]
    horizon: datetime | None


class ListAttempts(Message):
    chain: str
    since: datetime


class Attempts(Message):
    attempts: list[tuple[Attempt, int]]
    horizon: datetime | None


class Inspect(Message):
    pass


class CollectorState(msgspec.Struct):
    name: str
    address: str
    waiting: int
    delivered: datetime | None
    problem: str | None


class Inspected(Message):
    troubles: list[str]
    collectors: list[CollectorState]


QuickReply = ChainNames | Texts | Found | TrafficSums | FetchesFound | Inspected


class ReadOnward(Message):
    """From the forwarder: what follows the cursor, or with none what follows the last delivery."""

    collector: str
    cursor: Cursor | None


class Onward(Message):
    lines: list[bytes]
    cursor: Cursor


class NoteDelivery(Message):
    """From the forwarder. After a failure it has no cursor."""

    collector: str
    cursor: Cursor | None
    problem: str | None = None
