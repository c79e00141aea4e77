"""The WebSocket between a member's computer and the front door.

Text frames hold the messages below, as JSON. Binary frames carry many connections to the brokers: each starts with
its kind and the connection's number.
"""

import re
import struct
from typing import Annotated

import msgspec

from appliance.wire.stream import Error, Text

PROOF_HEADER = "computer-proof"

FRAME = struct.Struct("!BI")
OPEN, DATA, CREDIT, CLOSE = range(4)
"""OPEN holds a LISTENER. CREDIT holds a COUNT of bytes that have been passed on."""
COUNT = struct.Struct("!I")
BROKER_OF = {"git": "git", "gh": "git", "model": "model"}
LISTENER = re.compile(r"git|model|gh [0-9]{1,10}")
"""The number tells one run of gh from another. It can only narrow what the computer's own calls are about."""
MOST_CONNECTIONS = 128

PIECE_BYTES = 1 << 18
UPWARD_WINDOW, DOWNWARD_WINDOW = 1 << 19, 1 << 21
"""A piece is sent only while fewer bytes than this await their credit."""
CREDIT_BYTES = 1 << 16

MOST_REPORTS_AT_ONCE = 500
CONTACT_SECONDS = 60

_Count = Annotated[int, msgspec.Meta(ge=0, le=1 << 53)]
Version = Annotated[str, msgspec.Meta(pattern=r"\A[ -~]{1,60}\Z")]


def to_be_signed(computer_id: str, challenge: str) -> bytes:
    return f"appliance computer v1 {computer_id} {challenge}".encode()


class Passage(msgspec.Struct, tag=True, array_like=True):
    """A connection through the computer's proxy. One that lasts is reported in parts."""

    host: Annotated[str, msgspec.Meta(max_length=253)]
    port: Annotated[int, msgspec.Meta(ge=0, le=65535)]
    time: Annotated[float, msgspec.Meta(ge=0, le=1 << 37)]
    bytes_out: _Count = 0
    bytes_in: _Count = 0
    state: Annotated[str, msgspec.Meta(pattern=r"\A(open|closed|failed)\Z")] = "closed"


class Interruption(msgspec.Struct, tag=True, array_like=True):
    """The agent died with traffic that it had not yet written down."""


Report = Passage | Interruption


class Reports(Text):
    """From the computer, which waits for the Receipt before it sends more. With none, it is a sign of life."""

    spool: Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]{16}\Z")]
    first: _Count
    """A spool numbers its reports from 1, with no holes. So what is missing before this was lost."""
    reports: Annotated[list[Report], msgspec.Meta(max_length=MOST_REPORTS_AT_ONCE)]
    system: Version
    version: Version


class Profile(msgspec.Struct):
    """What the computer sets its clients up by. It is never sent a variable or a file, which could run code there."""

    org: str
    member: str
    full_name: str
    git_hosts: list[str]
    gh_host: str | None


class Receipt(Text):
    spool: str
    last: int
    """The host has dealt with every report up to this."""
    profile: Profile


FromHost = Receipt | Error
