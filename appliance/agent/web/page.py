"""The document that holds the client."""

from collections.abc import Sequence
from html import escape
from pathlib import Path

import msgspec

from appliance.agent.records import Posture

STATIC = Path(__file__).with_name("static")


class Setup(msgspec.Struct, kw_only=True):
    base: str
    """What `/v1/...` is added to."""
    place: str
    """The name of the folder or workspace."""
    back: str = ""
    """Where that name leads."""
    read_only: bool = False
    loosest: Posture = "full_access"
    posture: Posture = "ask"
    """A new thread's."""
    model: str | None = None
    provider: str | None = None
    """With `model`, what a new thread gets if the person chooses nothing."""
    models: Sequence[str] = ()
    """Suggestions."""
    providers: Sequence[str] = ()
    facts: Sequence[str] = ()
    warnings: Sequence[str] = ()
    """Both are shown where a thread is started."""


def page(static: str, setup: Setup, script: str = "chat.js") -> str:
    """`static` is the address of the folder of files, with no slash at its end."""
    static = escape(static)
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1, interactive-widget=resizes-content">
<title>Agent</title>
<link rel="icon" href="{static}/icon.svg">
<link rel="stylesheet" href="{static}/frame.css">
<link rel="stylesheet" href="{static}/entries.css">
<script type="module" src="{static}/{script}"></script>
<body data-setup="{escape(msgspec.json.encode(setup).decode())}">
<noscript>This page needs JavaScript.</noscript>
"""
