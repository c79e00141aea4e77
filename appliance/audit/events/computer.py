"""Events of members' own computers. Their git and model calls have a workspace's events."""

from datetime import datetime

from appliance.audit.events.base import Event


class CodeMade(Event, kw_only=True, tag="computer.code"):
    """A code was made that enrols one computer of this member's."""

    member: str


class ComputerEnrolled(Event, kw_only=True, tag="computer.enrol"):
    """A code was traded for a computer's identity. `key` is the SHA-256 of its public key."""

    key: str
    system: str
    version: str
    address: str


class ComputerConnected(Event, kw_only=True, tag="computer.connect"):
    """A computer proved who it is, and was let in or refused. A refusal that repeats is written once."""

    address: str


class ComputerRemoved(Event, kw_only=True, tag="computer.revoke"):
    """A computer was revoked, or unenrolled itself."""

    member: str


class EgressReported(Event, kw_only=True, tag="computer.egress"):
    """A connection that the computer reports, and the host did not see. Nothing was blocked: `would` is what policy
    says of it on arrival. `began` is by the computer's clock. One that lasts is reported in parts."""

    reported: bool = True
    report: int
    began: datetime
    host: str
    port: int
    state: str
    bytes_out: int
    bytes_in: int
    would: str
    rule: str


class ReportsMissing(Event, kw_only=True, tag="computer.gap"):
    """Some of a computer's reports will never come. `missing` is how many, if that is known."""

    reported: bool = True
    missing: int | None


ComputerEvent = CodeMade | ComputerEnrolled | ComputerConnected | ComputerRemoved | EgressReported | ReportsMissing
