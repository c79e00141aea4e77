"""Reading a request's body, so that what is forwarded means what was checked."""

import re
from typing import Any

import msgspec

from appliance.providers.formats import Format
from appliance.providers.reach import Findings, fold
from appliance.providers.refusal import Refused, malformed
from appliance.providers.usage import dig

LARGEST_BODY = 32 << 20
MOST_CONTAINERS = 2_000_000
MOST_MODELS = 8

_MODEL = re.compile(r"[!-~]{1,200}")
_ESCAPE = re.compile(rb"\\(?:\\|u[dD][89abAB]..\\u[dD][c-fC-F]..|(u[dD][89a-fA-F]..))")
# Numbers keep their spelling.
_decode = msgspec.json.Decoder(float_hook=msgspec.Raw).decode


class Request(msgspec.Struct, gc=False):
    models: list[str]
    """The first is the one that is called."""
    stream: bool = False
    most_output: int | None = None
    choices: int = 1
    variant: str = ""
    reach: dict[str, str] = {}
    media: bool = False
    bulk: int = 0
    unasked_usage: bool = False
    """The stream will report usage only because we asked."""
    body: bytes | None = None
    """What to forward, if not the bytes that came."""


def skim(form: Format, body: bytes | bytearray, model: str | None) -> Request | None:
    """The quick way, which reads the commonest requests. `model` is given where the path names it."""
    stated = form.skimmer.skim(body) if form.skimmer else None
    if stated is None:
        return None
    request, changes = _read(form, stated, model)
    if changes:
        if not changes.keys().isdisjoint(stated):
            return None
        request.body = b"".join((memoryview(body)[: body.rindex(b"}")], b",", msgspec.json.encode(changes)[1:]))
    return request


def inspect(form: Format, body: bytes | bytearray, model: str | None) -> Request:
    """Any request. It is encoded anew, so that no repeated key is left for the provider to read differently."""
    if len(body) > MOST_CONTAINERS and body.count(b"{") + body.count(b"[") > MOST_CONTAINERS:
        raise Refused(413, f"the request has more than {MOST_CONTAINERS} objects and lists", "request size")
    try:
        document = _parse(body)
        if type(document) is not dict:
            raise malformed("the request's body must be a JSON object")
        for key in document:
            if (spelling := form.spellings.get(fold(key), key)) != key:
                raise malformed(f"the field `{spelling}` is also read in other spellings; write it exactly so, once")
        request, changes = _read(form, document, model)
        request.body = msgspec.json.encode(document | changes)
    except RecursionError:
        raise malformed("the request's body is nested too deeply") from None
    return request


def _parse(body: bytes | bytearray) -> Any:
    try:
        try:
            return _decode(body)
        except msgspec.DecodeError:
            # JavaScript clients send half of a surrogate pair where they have cut a text short.
            return _decode(_ESCAPE.sub(lambda found: rb"\ufffd" if found[1] else found[0], body))
    except ValueError as error:
        raise malformed(f"the request's body is not valid JSON: {error}") from None


def _read(form: Format, document: dict[str, Any], model: str | None) -> tuple[Request, dict[str, Any]]:
    findings = Findings(form.opaque)
    findings.walk(document)
    asked = form.read(document, findings)
    models = [model or document.get("model"), *findings.models]
    if not all(type(each) is str and _MODEL.fullmatch(each) for each in models):
        raise malformed("`model` must be a model's name: up to 200 ASCII characters, with no spaces")
    stream = document.get("stream")
    if stream is not None and type(stream) is not bool:
        raise malformed("`stream` must be true or false")
    request = Request(
        list(dict.fromkeys(map(str, models))), bool(stream), *asked, findings.reach, findings.media, findings.bulk
    )
    if len(request.models) > MOST_MODELS:
        raise malformed(f"the request names more than {MOST_MODELS} models")
    for each in request.models:
        findings.note_model(each)
    changes = form.changes(document, findings)
    request.unasked_usage = "stream_options" in changes and dig(document, "stream_options", "include_usage") is not True
    return request, changes
