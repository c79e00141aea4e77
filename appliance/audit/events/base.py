"""The fields that every event has."""

from datetime import UTC, datetime
from functools import partial
from typing import Literal

import msgspec

from appliance.names import SYSTEM

FORMAT_VERSION = 1
PLATFORM_CHAIN = "platform"

Outcome = Literal["ok", "allow", "observe", "deny", "error"]


class Event(msgspec.Struct, kw_only=True, tag_field="type", gc=False):
    """The audit daemon fills in `seq`, `prev` and `source`; whatever a sender puts there is overwritten."""

    v: int = FORMAT_VERSION
    chain: str
    seq: int = 0
    prev: str = ""
    time: datetime = msgspec.field(default_factory=partial(datetime.now, UTC))
    source: str = ""
    org: str | None = None
    actor: str = SYSTEM
    workspace: str | None = None
    workspace_id: str | None = None
    outcome: Outcome = "ok"
    reason: str = ""


class Counted(Event, kw_only=True):
    """Stands for `count` like occurrences."""

    count: int = 1
