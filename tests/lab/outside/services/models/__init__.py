"""Stand-ins for the model providers and for compatible servers. They take any key that contains LABSECRET.

They answer `pong`, unless words of the form `lab:NAME` or `lab:NAME=NUMBER` anywhere in the request say otherwise:

    input, output, cached, reasoning    the usage to report; by default 100, 10, 0 and 0 tokens
    tool                                call the client's shell tool, and then say what it printed
    words                               say `pong` so many times, each in an event of its own
    pause                               wait so many seconds before each word
    cut                                 hang up after the first word
    status                              answer with this error, which quotes the key
    stamp                               say each word as the time at which it is sent, by the monotonic clock

A user's message that ends in `lab:calls` and a JSON list of `[TOOL, INPUT]` has it make those calls, one in each reply,
and then answer as above. That is for Anthropic's streams.
"""

import json
import re
import select
import time
from urllib.parse import urlsplit

from tests.lab.outside.services.models import anthropic, gemini, openai
from tests.lab.outside.services.models.script import Script

COMPATIBLE = "models.lab.test"
KEYLESS = "keyless-models.lab.test"
_ROUTES = {
    "api.anthropic.com": anthropic.ROUTES,
    "api.openai.com": openai.ROUTES,
    "generativelanguage.googleapis.com": gemini.ROUTES,
    COMPATIBLE: anthropic.ROUTES | openai.ROUTES,
    KEYLESS: anthropic.ROUTES | openai.ROUTES,
}
_VENDORS = {"api.anthropic.com": anthropic, "generativelanguage.googleapis.com": gemini}
HOSTS = list(_ROUTES)


def start(_plan):
    return answer


def answer(handler):
    body = handler.read_body()
    handler.note(body)
    vendor, path = _VENDORS.get(handler.host, openai), urlsplit(handler.path).path
    key = handler.headers.get(vendor.KEY_HEADER, "").removeprefix("Bearer ")
    routes = _ROUTES[handler.host].items()
    route = next((route for pattern, route in routes if re.fullmatch(pattern, f"{handler.command} {path}")), None)
    if "LABSECRET" not in key and handler.host != KEYLESS:
        return _send_json(handler, *vendor.rejection(key))
    if route is None:
        return _send_json(handler, 404, vendor.error(404, "no such route"))
    script = Script(json.loads(body or "{}"), path)
    if status := int(script.number("status", 0)):
        return _send_json(handler, status, vendor.error(status, f"scripted, for {key}"), {"retry-after": "7"})
    reply = route(script)
    if isinstance(reply, dict):
        return _wait(handler, script.number("pause", 0)) and _send_json(handler, 200, reply)
    return _send_stream(handler, script, reply)


def _send_head(handler, status, headers):
    handler.send_response(status)
    for name, value in {"request-id": "req_lab", "set-cookie": "session=lab", **headers}.items():
        handler.send_header(name, value)
    handler.end_headers()


def _send_json(handler, status, document, headers=None):
    content = json.dumps(document).encode()
    _send_head(handler, status, {"content-type": "application/json", "content-length": len(content), **(headers or {})})
    handler.wfile.write(content)


def _wait(handler, seconds):
    """False if the client hangs up meanwhile."""
    poller = select.poll()
    poller.register(handler.connection, select.POLLRDHUP)
    if poller.poll(seconds * 1000):
        handler.server.journal.note("hangup", handler.client_address, host=handler.host)
        handler.close_connection = True
        return False
    return True


def _send_stream(handler, script, events):
    """An event is its name or None, its data, and whether it carries a word."""
    _send_head(handler, 200, {"content-type": "text/event-stream", "transfer-encoding": "chunked"})
    for name, data, is_word in events:
        if is_word and not _wait(handler, script.number("pause", 0)):
            return
        event = (
            f"event: {name}\n" if name else ""
        ) + f"data: {data if isinstance(data, str) else json.dumps(data)}\n\n"
        if is_word and script.says("stamp"):
            event = event.replace("pong", f"@{time.monotonic():.6f};")
        handler.wfile.write(b"%x\r\n%s\r\n" % (len(event), event.encode()))
        if is_word and script.says("cut"):
            handler.close_connection = True
            return
    handler.wfile.write(b"0\r\n\r\n")
