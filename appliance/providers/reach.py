"""Finding what lets a provider reach outside, or use state that all of an organisation's workspaces share.

One vocabulary serves every format, because compatible servers take each other's fields. It applies at any depth.
"""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from appliance.providers.refusal import malformed

KINDS = {
    "search": "web search by the provider",
    "fetch": "web fetches by the provider",
    "mcp": "MCP servers that the provider calls",
    "code": "code that the provider runs",
    "urls": "content that the provider downloads from a URL",
    "files": "files stored with the provider",
    "state": "conversations and other state stored with the provider",
    "models": "calls that the provider makes to other models",
    "other": "other tools that the provider runs",
}

TYPICAL_MEDIA_BYTES = 8000
"""The length of a text that has as many tokens as an image does."""

_CLIENT_TOOL = re.compile(
    r"custom|function|namespace|shell|local_shell|apply_patch|clock|computer(_use(_preview)?)?"
    r"|tool_(search\w*|reference|definition)|(bash|text_editor|computer|memory|wait|(browser|computer)_toolset)_\d{8}"
)
_CLIENT_TOOL_FIELDS = frozenset(["functiondeclarations", "computeruse"])
_TOOL_KINDS = {
    "files": re.compile(r"file_?search|^retrieval"),
    "search": re.compile(r"search|googlemaps"),
    "fetch": re.compile(r"fetch|urlcontext"),
    "mcp": re.compile(r"^mcp"),
    "code": re.compile(r"^code_?(execution|interpreter)|^programmatic|^container_(auto|reference)"),
    "models": re.compile(r"^advisor"),
}
_PROVIDER_TYPE = re.compile(
    r"(web_search|web_fetch|code_execution|advisor)_\d{8}|mcp(_toolset)?|container_(auto|reference)"
)
_SEARCHING_MODEL = re.compile(r"search-(preview|api)|deep-research|:online|(^|/)(sonar|compound)")
_ADDRESS = re.compile(r"\s*[a-z][a-z0-9+.-]{0,20}://", re.IGNORECASE)
_STORED_FILE = re.compile(r"(https://generativelanguage\.googleapis\.com/v1\w*/)?files/[\w-]+")


@lru_cache(4096)
def _fold_short(key: str) -> str:
    return key.casefold().replace("_", "")


@lru_cache(256)
def _searches(model: str) -> bool:
    return bool(_SEARCHING_MODEL.search(model.lower()))


def fold(key: str) -> str:
    """Gemini takes `fileUri` and `file_uri` alike, and servers written in Go take any case."""
    return _fold_short(key) if len(key) <= 64 else ""


def _label(name: Any) -> str:
    return name if type(name) is str and re.fullmatch(r"[\w.-]{1,48}", name, re.ASCII) else "a tool"


def _each(value: Any) -> list[Any]:
    """Gemini takes one item in place of a list."""
    return value if type(value) is list else [value]


def named(node: Any, name: str) -> list[Any]:
    """The values under every spelling of a key."""
    return (
        [value for key, value in node.items() if value is not None and fold(key) == name] if type(node) is dict else []
    )


class Findings:
    def __init__(self, opaque: frozenset[str]) -> None:
        self._opaque = opaque
        self.reach: dict[str, str] = {}
        """Each kind that the request asks for, with the first field or tool that does."""
        self.models: list[Any] = []
        self.media = False
        """Whether it holds content whose size says nothing of its tokens."""
        self.bulk = 0
        """The bytes of such content that an estimate of tokens should leave out."""

    def note(self, kind: str, where: str) -> None:
        self.reach.setdefault(kind, where)

    def _note_media(self, *contents: Any) -> None:
        self.media = True
        self.bulk += sum(max(0, len(content) - TYPICAL_MEDIA_BYTES) for content in contents if type(content) is str)

    def note_model(self, model: str) -> None:
        if _searches(model):
            self.note("search", model)

    def walk(self, node: Any) -> None:
        if type(node) is list:
            for item in node:
                if type(item) in (dict, list):
                    self.walk(item)
            return
        for key, value in node.items():
            if key in self._opaque or value is None or value is False or value == []:
                continue
            if check := _FIELDS.get(fold(key)):
                check(self, key, value)
            if type(value) in (dict, list):
                self.walk(value)

    def _tool_named(self, name: Any) -> None:
        kinds = (kind for kind, pattern in _TOOL_KINDS.items() if type(name) is str and pattern.search(name))
        self.note(next(kinds, "other"), _label(name))

    def _type(self, _: str, value: Any) -> None:
        if type(value) is str and _PROVIDER_TYPE.fullmatch(value):
            self._tool_named(value)

    def _tools(self, _: str, value: Any) -> None:
        """New kinds keep appearing, so only those that the client is known to run itself pass."""
        for tool in _each(value):
            if type(tool) is not dict:
                continue
            if tool.keys() <= {"add", "replace", "remove"}:  # How the Responses API changes tools midway.
                self._tools("", _each(tool.get("add")) + _each(tool.get("replace")))
                continue
            kinds = named(tool, "type")
            for kind in kinds:
                if not (type(kind) is str and _CLIENT_TOOL.fullmatch(kind)):
                    self._tool_named(kind)
            self.models += [model for holder in (tool, *named(tool, "svg")) for model in named(holder, "model")]
            if any(named(place, "type") != ["local"] for place in named(tool, "environment") if "shell" in kinds):
                self.note("code", "shell")
            if not kinds:
                self._fields_as_tools(tool)

    def _fields_as_tools(self, tool: dict[str, Any]) -> None:
        """Gemini names a tool by its field. Anthropic's typeless tools have a name, which Gemini's never do."""
        for name in (fold(key) for key, value in tool.items() if value is not None):
            known = any(pattern.search(name) for pattern in _TOOL_KINDS.values())
            if known or ("name" not in tool and name not in _CLIENT_TOOL_FIELDS):
                self._tool_named(name)

    def _source(self, key: str, value: Any) -> None:
        for kind in named(value, "type"):
            if kind == "file":
                self.note("files", key)
            elif kind == "base64":
                self._note_media(*named(value, "data"))
            elif kind not in ("text", "content"):
                self.note("urls", key)
        if named(value, "url"):
            self.note("urls", key)

    def _address(self, key: str, value: Any) -> None:
        for address in named(value, "url") if type(value) is dict else [value]:
            self._note_media(address)
            if type(address) is str and _STORED_FILE.fullmatch(address):
                self.note("files", key)
            elif not (type(address) is str and address.startswith("data:")):
                self.note("urls", key)

    def _inline(self, key: str, value: Any) -> None:
        contents = [value, *named(value, "data")]
        self._note_media(*contents)
        if named(value, "url") or any(type(content) is str and _ADDRESS.match(content) for content in contents):
            self.note("urls", key)

    def _container(self, key: str, value: Any) -> None:
        if named(value, "type") != ["auto"] or named(value, "id"):
            self.note("state", key)

    def _by_id(self, key: str, value: Any) -> None:
        if named(value, "id"):
            self.note("state", key)

    def _other_models(self, key: str, value: Any) -> None:
        if value == "default":
            raise malformed(
                f"`{key}` must name its models: one that the provider picks can be neither checked nor priced"
            )
        self.note("models", key)
        for item in _each(value):
            self.models += named(item, "model") if type(item) is dict else [item]

    def _more_agents(self, key: str, value: Any) -> None:
        if named(value, "enabled") != [False]:
            self.note("models", key)

    def _own_models(self, _: str, value: Any) -> None:
        self.models += [model for request in _each(value) for model in named(request, "model")]


def _always(kind: str) -> Callable[[Findings, str, Any], None]:
    return lambda findings, key, _: findings.note(kind, key)


_FIELDS: dict[str, Callable[[Findings, str, Any], None]] = {
    fold(name): check
    for check, names in [
        (Findings._type, "type"),
        (Findings._tools, "tools tool definition"),
        (Findings._source, "source"),
        (Findings._address, "image_url audio_url video_url file_url document_url thumbnail_url file_uri"),
        (Findings._inline, "inline_data file_data input_audio input_video continuation_token"),
        (Findings._container, "container"),
        (Findings._by_id, "prompt audio"),
        (Findings._other_models, "fallbacks models"),
        (Findings._more_agents, "multi_agent"),
        (Findings._own_models, "requests generate_content_request"),
        (_always("search"), "web_search_options search_parameters enable_search"),
        (_always("mcp"), "mcp_servers server_url connector_id"),
        (_always("files"), "file_id file_ids vector_store_ids"),
        (_always("state"), "store thread conversation previous_response_id cached_content resumption memory_store_id"),
        (_always("other"), "plugins kv_transfer_params"),
    ]
    for name in names.split()
}


def note_stored_items(findings: Findings, request: dict[str, Any]) -> None:
    """In the Responses API, an item with an id and no content of its own is fetched from the provider's store."""
    for item in _each(request.get("input")):
        if named(item, "id"):
            kinds = named(item, "type")
            bare = not (kinds or item.get("role")) or "item_reference" in kinds
            hollow = not (item.get("encrypted_content") or item.get("content") or item.get("result"))
            if bare or (hollow and any(kind in ("reasoning", "compaction", "image_generation_call") for kind in kinds)):
                findings.note("state", "an input item that is named by its id")
