"""The front door's own replies."""

import json
from html import escape
from http import HTTPStatus

_PHRASES = {status.value: status.phrase.encode() for status in HTTPStatus}
_PAGE = """<!doctype html><html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta name="color-scheme" content="light dark">{refresh}<title>appliance</title>
<body style="font: 1.1rem/1.5 system-ui; max-width: 36rem; margin: 20vh auto; padding: 0 1rem"><p>{text}.</p>{note}"""
_INERT = (
    b"cache-control: no-store\r\nx-content-type-options: nosniff\r\n"
    b"content-security-policy: default-src 'none'; style-src 'unsafe-inline'; frame-ancestors 'none'\r\n"
)
RETRY_SECONDS = 3


def status_line(status: int) -> bytes:
    return b"HTTP/1.1 %d %s\r\n" % (status, _PHRASES.get(status, b"Status"))


def refusal(text: str, accepted: bytes, retry: bool = False) -> tuple[bytes, bytes]:
    """Headers and body: a page for a browser, and for a program the API's form."""
    if b"text/html" not in accepted:
        return _INERT + b"content-type: application/json\r\n", json.dumps({"error": text}).encode()
    page = _PAGE.format(
        text=escape(text[:1].upper() + text[1:]),
        refresh=f'<meta http-equiv="refresh" content="{RETRY_SECONDS}">' * retry,
        note='<p style="opacity: .7">This page tries again by itself.</p>' * retry,
    )
    return _INERT + b"content-type: text/html; charset=utf-8\r\n", page.encode()


def redirection(location: bytes, cookie: str = "") -> bytes:
    return _INERT + b"location: %s\r\n" % location + (f"set-cookie: {cookie}\r\n".encode() if cookie else b"")
