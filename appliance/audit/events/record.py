"""Events about the record itself."""

from datetime import datetime

from appliance.audit.events.base import Counted, Event

FOLD_SECONDS = 600
"""Within this time, the same reading by the same person is written once."""


class EventsLost(Counted, kw_only=True, tag="audit.lost"):
    """A daemon held more events than it had room for, while the record was out of reach."""


class TornLineSetAside(Event, kw_only=True, tag="audit.recover"):
    """An unfinished last line was moved to a `.torn` file."""

    bytes: int


class LinesDropped(Event, kw_only=True, tag="audit.retention"):
    """The lines up to `through`, the last of them written at `until`, are about to be dropped for their age."""

    through: int
    until: datetime
    retention_days: int


class KeyRotated(Event, kw_only=True, tag="audit.key"):
    """The signing key is about to be replaced. The old key signs this line, and so vouches for the new one."""

    before: str
    after: str


class RecordRead(Event, kw_only=True, tag="identity.audit.read"):
    """Someone read the record. The same reading by the same person is written once in ten minutes."""

    what: str
    filter: str


class RecordExported(Event, kw_only=True, tag="identity.audit.export"):
    """Someone exported the record."""

    format: str
    filter: str


class CollectorSecretChanged(Event, kw_only=True, tag="identity.audit.secret"):
    """A secret for forwarding was stored or removed."""

    name: str
    stored: bool


RecordEvent = (
    EventsLost | TornLineSetAside | LinesDropped | KeyRotated | RecordRead | RecordExported | CollectorSecretChanged
)
