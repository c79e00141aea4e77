"""The stylesheet, the scripts and xterm.js. Their address changes with their content, so a browser keeps them."""

from functools import cache
from hashlib import sha256
from pathlib import Path

from fastapi import APIRouter, Response

from appliance import paths
from appliance.agent.web.page import STATIC as CHAT_CLIENT
from appliance.errors import NotFound
from daemons.control.api.common import Anyone

router = APIRouter(include_in_schema=False)

# Where a name is in two, the later one has it.
_FOLDERS = (CHAT_CLIENT, Path(__file__).with_name("static"), paths.ASSETS / "xterm")
_TYPES = {".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}


@cache
def _files() -> dict[str, bytes]:
    return {
        path.name: path.read_bytes()
        for folder in _FOLDERS
        for path in sorted(folder.glob("*"))
        if path.suffix in _TYPES
    }


@cache
def version() -> str:
    return sha256(b"".join(_files().values())).hexdigest()[:12]


@router.get("/static/{edition}/{file}")
def static_file(_: Anyone, edition: str, file: str) -> Response:
    if file not in _files():
        raise NotFound("there is no such file")
    caching = "public, max-age=31536000, immutable" if edition == version() else "no-store"
    return Response(_files()[file], media_type=_TYPES[Path(file).suffix], headers={"cache-control": caching})
