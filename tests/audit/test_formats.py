"""Each format, read back by a parser that is not ours."""

import csv
import io
import json
from datetime import UTC, datetime

import pycef
from hypothesis import example, given
from hypothesis import strategies as st
from syslog_rfc5424_parser import SyslogMessage

from appliance.audit.events import EgressRefused
from appliance.audit.events.git import PushJudged
from appliance.audit.formats import FORMATS, LONGEST_SYSLOG_MESSAGE
from appliance.audit.merkle import leaf_hash
from appliance.audit.selection import fields_of
from appliance.audit.writer import as_stored
from appliance.cli.audit import _describe
from appliance.text import inert
from tests.audit.keeping import ACME, SENDER

TIME = datetime(2027, 1, 31, 14, 0, 1, 250_000, UTC)
PIECES = [*"\n\r\t\0|=\\\"',;^[] +-@é", "\x1b[2J", "\x7f", "\x9b", "\u2028", "\u202e", "\U000e0001", " dpt=1", "CEF:0|"]
awkward = st.lists(st.sampled_from(PIECES) | st.text(max_size=3), max_size=8).map(lambda parts: f"{''.join(parts)}x")


def stored(text):
    return as_stored(
        EgressRefused(chain=ACME, seq=7, time=TIME, outcome="deny", reason=text, host=text, port=443, rule="r")
    )


def rendered(name, line):
    text = FORMATS[name].render(line, SENDER).decode()
    assert text.endswith("\n")
    assert text.rstrip("\r\n").replace("\t" * (name == "leef") or "|", "").isprintable()
    return text


@given(awkward)
def test_a_stored_line_and_a_line_of_tail_are_inert_and_the_json_loses_nothing(text):
    assert json.loads(rendered("json", stored(text)))["host"] == text
    assert _describe(fields_of(stored(text))).isprintable()


@given(awkward)
@example("=1+1")
@example(" @SUM(A1)")
@example("a;=1+1")
def test_csv_has_one_row_with_no_formula(text):
    row_text = rendered("csv", stored(text))
    (row,) = csv.DictReader(io.StringIO(FORMATS["csv"].header.decode() + row_text), strict=True)
    assert (row["port"], row["seq"], row["details"], row["hash"]) == (
        "443",
        "7",
        '{"rule":"r"}',
        leaf_hash(stored(text)).hex(),
    )
    assert row["host"].replace("'", "") == inert(text).replace("'", "")
    assert not any(part.lstrip(' "').startswith(tuple("=+-@")) for cell in row.values() for part in cell.split(";"))


@given(awkward)
def test_cef_has_the_same_keys_whatever_a_value_holds(text):
    parsed, plain = (pycef.parse(rendered("cef", stored(each)).rstrip("\n")) for each in (text, "plain"))
    assert parsed.keys() == plain.keys()
    assert (parsed["DeviceEventClassID"], parsed["Severity"], parsed["dpt"]) == ("egress.refuse", "6", "443")
    assert (plain["dhost"], plain["seq"], plain["rt"]) == ("plain", "7", "1801404001250")
    assert parsed["dhost"].endswith("x")


def test_cef_escapes_as_its_standard_says():
    assert r" dhost=a\=b\\c|d\n\\x1b " in rendered("cef", stored("a=b\\c|d\n\x1b"))


@given(awkward)
def test_leef_has_the_same_keys_whatever_a_value_holds(text):
    def parse(value):
        ((*header, attributes),) = csv.reader([rendered("leef", stored(value))], delimiter="|", quoting=csv.QUOTE_NONE)
        assert header == ["LEEF:2.0", "appliance", "appliance", "1.0", "egress.refuse", "x09"]
        (pairs,) = csv.reader([attributes], delimiter="\t", quoting=csv.QUOTE_NONE)
        return dict(pair.split("=", 1) for pair in pairs)

    assert parse(text).keys() == parse("plain").keys()
    assert (parse(text)["host"], parse(text)["dstPort"]) == (inert(text).replace("|", r"\x7c"), "443")
    assert datetime.strptime(parse(text)["devTime"], "%Y-%m-%dT%H:%M:%S.%f%z") == TIME


@given(awkward)
def test_syslog_carries_the_stored_line(text):
    parsed = SyslogMessage.parse(rendered("syslog", stored(text)).rstrip("\n")).as_dict()
    assert parsed["msg"].encode() == stored(text)
    assert (parsed["severity"], parsed["msgid"], parsed["procid"]) == ("warning", "egress.refuse", ACME)
    assert (parsed["hostname"], datetime.fromisoformat(parsed["timestamp"])) == ("appliance.test", TIME)


def test_a_line_too_long_for_syslog_is_shortened_and_says_which_it_was():
    refs = [f"refs/heads/é\n{number}" for number in range(5000)]
    fields = {"push": "p", "repository": "a/b", "commits": 1, "verdict": "v", "approver": None, "policy": "1"}
    line = as_stored(PushJudged(chain=ACME, refs=refs, findings=["\x9b" * 9000], **fields))
    message = rendered("syslog", line)
    assert len(message.encode()) <= LONGEST_SYSLOG_MESSAGE + 1
    event = json.loads(SyslogMessage.parse(message.rstrip("\n")).msg)
    assert (event["truncated"], event["repository"], event["refs"][:9]) == (leaf_hash(line).hex(), "a/b", refs[:9])


def test_a_damaged_line_is_shown_as_such_in_every_format():
    assert all("unreadable" in rendered(name, b"\x1b\xff{") for name in ("csv", "cef", "leef", "syslog"))
