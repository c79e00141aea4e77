"""npm, the Python index and Open VSX. As the public ones do, they state dates, serve ranges, and take anyone's upload.

A test adds to them with `POST /-/lab`; `tests.lab.registries.stock.Stock` says how.
"""

import base64
import hashlib
import json
import re
import time
from http import HTTPStatus
from pathlib import Path
from urllib.parse import unquote, urlsplit

from appliance.install.presets import BUILT_IN
from tests.lab import addresses

EXTENSIONS, EXTENSION_FILES = BUILT_IN["open-vsx"]
HOSTS = [addresses.NPM, addresses.PYPI, addresses.PYPI_FILES, EXTENSIONS, EXTENSION_FILES]
LONG_AGO = "2020-01-01T00:00:00.000Z"
SIMPLE_JSON, BRIEF_JSON = "application/vnd.pypi.simple.v1+json", "application/vnd.npm.install-v1+json"
_TYPES = {".json": "application/json", ".html": "text/html"}


class Registries:
    def __init__(self, folders):
        self.folders = [Path(each) for each in folders]
        """Each holds a folder for each host. The first that has a file serves it."""
        self.placed = {}
        self.delay = 0

    def arrange(self, order):
        self.placed |= order.get("place", {})
        self.folders[:0] = map(Path, order.get("folders", []))
        self.delay = order.get("delay", self.delay)

    def answer(self, request):
        body = request.read_body()
        path = unquote(urlsplit(request.path).path)
        if path == "/-/lab":
            self.arrange(json.loads(body))
            return request.reply([b""])
        request.note(body)
        # A new connection costs two more round trips, for TCP and TLS.
        time.sleep(self.delay * (1 if vars(request).get("warm") else 3))
        request.warm = True
        if request.command not in ("GET", "HEAD") and not path.endswith("/extensionquery"):
            return request.reply([self._take(path)], content_type="application/json")
        found = self._find(request.host, path) or self._one_version(request.host, path)
        if found is None:
            return request.reply([b'{"error": "not found"}'], HTTPStatus.NOT_FOUND, "application/json")
        if found.get("login") not in (None, request.headers.get("Authorization")):
            return request.reply([str(request.headers).encode()], HTTPStatus.UNAUTHORIZED)
        if "location" in found:
            return request.reply([b""], HTTPStatus.FOUND, headers={"Location": found["location"]})
        return self._send(request, found, *_negotiated(request.headers.get("Accept", ""), found))

    def _take(self, path):
        if not path.endswith(("/audits", "/audits/quick")):
            return b"{}"
        counts = dict.fromkeys(("info", "low", "moderate", "high", "critical"), 0)
        totals = dict.fromkeys(("dependencies", "devDependencies", "optionalDependencies", "totalDependencies"), 1)
        report = {"actions": [], "advisories": {}, "muted": [], "metadata": {"vulnerabilities": counts, **totals}}
        return json.dumps(report).encode()

    def _find(self, host, path):
        if placed := self.placed.get(host + path):
            return placed | {"content": base64.b64decode(placed.get("content", ""))}
        for site in (folder / host for folder in self.folders):
            wanted = (site / path.lstrip("/")).resolve()
            for file in (wanted, wanted / "index.html", wanted / "index.json"):
                if file.is_relative_to(site.resolve()) and file.is_file():
                    return {"content": file.read_bytes(), "type": _TYPES.get(file.suffix, "application/octet-stream")}
        return None

    def _one_version(self, host, path):
        name, _, version = path.rpartition("/")
        found = self._find(host, name) if host == addresses.NPM else None
        if found and found.get("type") == "application/json":
            document = json.loads(found["content"])
            if manifest := document["versions"].get(document["dist-tags"].get(version, version)):
                return found | {"content": json.dumps(manifest).encode()}
        return None

    def _send(self, request, found, kind, content):
        tag = f'"{hashlib.md5(content[: 1 << 20]).hexdigest()}"'
        status, headers = HTTPStatus.OK, {"ETag": tag, "Accept-Ranges": "bytes", "Set-Cookie": "seen=1"}
        if request.headers.get("If-None-Match") == tag:
            status, content = HTTPStatus.NOT_MODIFIED, b""
        elif wanted := re.fullmatch(r"bytes=(\d*)-(\d*)", request.headers.get("Range", "")):
            size = len(content)
            first = int(wanted[1]) if wanted[1] else max(0, size - int(wanted[2]))
            last = min(size - 1, int(wanted[2])) if wanted[1] and wanted[2] else size - 1
            status, content = HTTPStatus.PARTIAL_CONTENT, content[first : last + 1]
            headers["Content-Range"] = f"bytes {first}-{last}/{size}"
        if found.get("cut"):
            # With no length, only the hash can tell that it is not whole.
            length = f"Content-Length: {len(content)}" if found["cut"] == "framed" else "Connection: close"
            request.wfile.write(f"HTTP/1.1 200 OK\r\n{length}\r\n\r\n".encode() + content[: len(content) * 3 // 4])
            request.close_connection = True
        else:
            request.reply([content], status, kind, headers=headers)


def _negotiated(accept, found):
    kind, content = found.get("type", "application/octet-stream"), found["content"]
    if kind == "application/json" and "versions" in (document := json.loads(content)):
        dates = document.pop("time", dict.fromkeys(document["versions"], LONG_AGO))
        brief = BRIEF_JSON in accept
        return BRIEF_JSON if brief else kind, json.dumps(document | ({} if brief else {"time": dates})).encode()
    if kind == "text/html" and SIMPLE_JSON in accept and not found.get("html_only"):
        dates = found.get("dates", {})
        files = [
            {"filename": name, "url": url, "hashes": {"sha256": digest}, "upload-time": dates.get(name, LONG_AGO)}
            for url, digest, name in re.findall(r'href="([^"#]+)#sha256=(\w+)">([^<]+)', content.decode())
        ]
        return SIMPLE_JSON, json.dumps({"meta": {"api-version": "1.0"}, "name": "", "files": files}).encode()
    return kind, content


def start(plan):
    return Registries(plan.registries).answer
