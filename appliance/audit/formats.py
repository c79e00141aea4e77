"""Stored lines as CSV, CEF, LEEF and RFC 5424 syslog. Whatever a field holds, it stays one inert field."""

import csv
import io
import re
from collections.abc import Callable
from datetime import UTC
from typing import Any, Literal, NamedTuple

import msgspec

from appliance.audit.merkle import leaf_hash
from appliance.audit.selection import EPOCH, facts_of, fields_of
from appliance.text import inert, inert_json

FormatName = Literal["json", "csv", "cef", "leef", "syslog"]

LONGEST_SYSLOG_MESSAGE = 8000
"""rsyslog cuts at 8,096 bytes, and takes the rest for further messages."""
_LOG_AUDIT = 13
_SYSLOG_SEVERITY = {"deny": 4, "error": 3, "observe": 5}
_SEVERITY = {"deny": 6, "error": 7, "observe": 4}
_COLUMNS = (
    *("time", "type", "outcome", "org", "workspace", "actor", "reason", "member", "host", "port", "repository", "refs"),
    *("model", "count", "details", "source", "workspace_id", "chain", "seq", "hash"),
)
_CEF_KEYS = {
    "actor": "suser",
    "member": "duser",
    "host": "dhost",
    "port": "dpt",
    "count": "cnt",
    "outcome": "outcome",
    "reason": "reason",
    "bytes_in": "in",
    "bytes_out": "out",
    "hash": "externalId",
    "source": "deviceProcessName",
}
_CEF_LABELLED = {"org": "cs1", "workspace": "cs2", "chain": "cs3", "repository": "cs4", "refs": "cs5", "seq": "cn1"}
_LEEF_KEYS = {"actor": "usrName", "port": "dstPort", "bytes_out": "srcBytes", "bytes_in": "dstBytes"}


class Sender(NamedTuple):
    domain: str
    version: str


def _fields(line: bytes) -> dict[str, Any]:
    """The line's own hash, which ties it to a JSON export, stands in place of its link."""
    fields = {name: value for name, value in fields_of(line).items() if name not in ("v", "prev")}
    return {name: value for name, value in fields.items() if value not in (None, "")} | {"hash": leaf_hash(line).hex()}


def _text(value: Any) -> str:
    return value if isinstance(value, str) else inert_json(msgspec.json.encode(value)).decode()


def _word(value: Any, longest: int = 64) -> str:
    """For a header or a key, where a format has no escapes that every reader knows."""
    return re.sub(r"[^A-Za-z0-9._-]", "_", str(value))[:longest] or "-"


def _camel(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9]", "", name.title())


def _csv_row(cells: list[str]) -> bytes:
    row = io.StringIO()
    csv.writer(row, quoting=csv.QUOTE_ALL).writerow(cells)
    return row.getvalue().encode()


def _csv(line: bytes, _: Sender) -> bytes:
    fields = _fields(line)
    fields["details"] = {name: value for name, value in fields.items() if name not in _COLUMNS} or ""
    cells = (inert(_text(fields.get(name, ""))) for name in _COLUMNS)
    # A spreadsheet takes a cell that starts so for a formula, and one that splits at semicolons starts cells there.
    return _csv_row([re.sub(r"(^|;)(?=[ \"]*[-=+@\uff1d\uff0b\uff0d\uff20])", r"\1'", cell) for cell in cells])


def _cef_value(value: Any) -> str:
    parts = re.split(r"([\r\n])", _text(value))
    breaks = {"\n": r"\n", "\r": r"\r"}
    return "".join(breaks.get(part) or inert(part).replace("\\", "\\\\").replace("=", r"\=") for part in parts)


def _cef(line: bytes, sender: Sender) -> bytes:
    fields, facts = _fields(line), facts_of(line)
    pairs: dict[str, Any] = {"rt": round(facts.time.timestamp() * 1000), "dvchost": sender.domain}
    for name, value in fields.items():
        if key := _CEF_LABELLED.get(name):
            pairs |= {f"{key}Label": name, key: value}
        elif name not in ("type", "time"):
            pairs[_CEF_KEYS.get(name) or f"appliance{_camel(name)}"] = value
    kind, severity = _word(facts.type), _SEVERITY.get(facts.outcome, 2)
    head = f"CEF:0|appliance|appliance|{_word(sender.version)}|{kind}|{kind} {_word(facts.outcome)}|{severity}|"
    return f"{head}{' '.join(f'{key}={_cef_value(value)}' for key, value in pairs.items())}\n".encode()


def _leef(line: bytes, sender: Sender) -> bytes:
    """LEEF has no escapes. The delimiter is a tab, which no inert text holds."""
    fields, facts = _fields(line), facts_of(line)
    pairs: dict[str, Any] = {
        "devTime": f"{facts.time.astimezone(UTC):%Y-%m-%dT%H:%M:%S}.{facts.time.microsecond // 1000:03}+0000",
        "devTimeFormat": "yyyy-MM-dd'T'HH:mm:ss.SSSZ",
        "cat": facts.type.partition(".")[0],
        "sev": _SEVERITY.get(facts.outcome, 2),
    }
    pairs |= {
        _LEEF_KEYS.get(name, _word(name)): value for name, value in fields.items() if name not in ("type", "time")
    }
    head = f"LEEF:2.0|appliance|appliance|{_word(sender.version)}|{_word(facts.type)}|x09|"
    attributes = "\t".join(f"{key}={inert(_text(value))}" for key, value in pairs.items())
    return (head + attributes.replace("|", r"\x7c") + "\n").encode()


def _shortened(line: bytes, room: int) -> bytes:
    """Halves the longest field until the line fits. `truncated` is then the whole line's hash."""
    fields = {"truncated": leaf_hash(line).hex()} | fields_of(line)
    while len(message := inert_json(msgspec.json.encode(fields))) > room:
        name = max(fields, key=lambda name: len(inert_json(msgspec.json.encode({name: fields[name]}))))
        value = fields[name]
        if isinstance(value, str | list) and value:
            fields[name] = value[: len(value) // 2]
        else:
            del fields[name]
    return message


def syslog_message(line: bytes, sender: Sender) -> bytes:
    """The message is the stored line, so that a collector's copy can be verified."""
    fields, facts = fields_of(line), facts_of(line)
    priority = _LOG_AUDIT * 8 + _SYSLOG_SEVERITY.get(str(fields.get("outcome")), 6)
    time = "-" if facts.time == EPOCH else f"{facts.time.astimezone(UTC):%Y-%m-%dT%H:%M:%S.%f}Z"
    chain, kind = _word(fields.get("chain", "")), _word(fields.get("type", ""), 32)
    head = f"<{priority}>1 {time} {_word(sender.domain, 255)} appliance {chain} {kind} - ".encode()
    message, room = inert_json(line), LONGEST_SYSLOG_MESSAGE - len(head)
    return head + (message if len(message) <= room else _shortened(line, room))


class Format(NamedTuple):
    suffix: str
    media_type: str
    render: Callable[[bytes, Sender], bytes]
    header: bytes = b""


FORMATS: dict[str, Format] = {
    "json": Format("jsonl", "application/x-ndjson", lambda line, _: line + b"\n"),
    "csv": Format("csv", "text/csv", _csv, _csv_row(list(_COLUMNS))),
    "cef": Format("cef", "text/plain", _cef),
    "leef": Format("leef", "text/plain", _leef),
    "syslog": Format("log", "text/plain", lambda line, sender: syslog_message(line, sender) + b"\n"),
}
