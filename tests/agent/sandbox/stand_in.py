"""An OpenSandbox server, as the official SDK speaks to one. Each sandbox is a folder, entered with bubblewrap."""

import email
import json
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

KEY = "dummy-service-key"
_TIME = "2030-01-01T00:00:00Z"
_SYSTEM = [word for top in ("/usr", "/bin", "/lib", "/lib64") for word in ("--ro-bind-try", top, top)]


class StandIn(ThreadingHTTPServer):
    def __init__(self, top):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.top, self.created, self.alive = top, [], {}
        self.address = f"127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def handle_error(self, *_):
        """A client that has given up is no fault."""


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def _send(self, status, body=b"", kind="application/json"):
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.end_headers()
        self.wfile.write(body if isinstance(body, bytes) else json.dumps(body).encode())

    def _body(self):
        if "Transfer-Encoding" not in self.headers:
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        return b"".join(iter(lambda: self.rfile.read(int(self.rfile.readline(), 16) + 2)[:-2], b""))

    def _handle(self):
        url, server = urlsplit(self.path), self.server
        body = self._body()
        match self.command, url.path.removeprefix("/v1/sandboxes").split("/")[1:]:
            case _ if "/proxy/" not in url.path and self.headers.get("OPEN-SANDBOX-API-KEY") != KEY:
                self._send(401, {"code": "UNAUTHORIZED", "message": "wrong key"})
            case "POST", []:
                server.created.append(asked := json.loads(body))
                server.alive[name := f"s{len(server.created)}"] = []
                (server.top / name / "tmp").mkdir(parents=True)
                state = {"state": "Running"}
                self._send(202, {"id": name, "status": state, "createdAt": _TIME, "entrypoint": asked["entrypoint"]})
            case _, [name, *_] if name not in server.alive:
                self._send(404, {"code": "NOT_FOUND", "message": "no such sandbox"})
            case "DELETE", [name]:
                for process in server.alive.pop(name):
                    process.kill()
                self._send(204)
            case "POST", [_, "renew-expiration"]:
                self._send(200, json.loads(body))
            case "GET", [name, "endpoints", port]:
                self._send(200, {"endpoint": f"{server.address}/v1/sandboxes/{name}/proxy/{port}"})
            case "GET", [_, "proxy", _, "ping"]:
                self._send(200)
            case "GET", [name, "proxy", _, "files", "download"]:
                self._send(200, self._file(name, parse_qs(url.query)["path"][0]).read_bytes(), "text/plain")
            case "POST", [name, "proxy", _, "files", "upload"]:
                form = email.message_from_bytes(f"Content-Type: {self.headers['Content-Type']}\n\n".encode() + body)
                about, content = (part.get_payload(decode=True) for part in form.get_payload())
                self._file(name, json.loads(about)["path"]).write_bytes(content)
                self._send(200)
            case "POST", [name, "proxy", _, "command"]:
                self._run(name, json.loads(body))
            case _:
                self._send(404, {"code": "NOT_FOUND", "message": self.path})

    do_GET = do_POST = do_DELETE = _handle

    def _file(self, name, path):
        file = Path(self.server.top, name, path.lstrip("/"))
        file.parent.mkdir(parents=True, exist_ok=True)
        return file

    def _run(self, name, asked):
        inside = ["bwrap", "--unshare-all", "--die-with-parent", "--bind", self.server.top / name, "/", *_SYSTEM]
        inside += ["--dev", "/dev", "--chdir", asked.get("cwd", "/"), "bash", "-c", asked["command"]]
        variables = {"PATH": "/usr/bin"} | asked.get("envs", {})
        process = subprocess.Popen(inside, env=variables, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
        self.server.alive[name].append(process)
        events = [{"type": "init", "text": "1"}]
        for kind, printed in zip(("stdout", "stderr"), process.communicate(), strict=True):
            events += [{"type": kind, "text": line} for line in printed.splitlines()]
        failure = {"type": "error", "error": {"ename": "CommandExecError", "evalue": str(process.returncode)}}
        events.append(failure if process.returncode else {"type": "execution_complete"})
        stream = "".join(f"data: {json.dumps(event | {'timestamp': 1})}\n\n" for event in events)
        self._send(200, stream.encode(), "text/event-stream")
