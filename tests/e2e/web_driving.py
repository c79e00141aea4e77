"""Using the front door from the lab's outside world, as a browser or a program does."""

import http.client
import json
import socket
import ssl
from functools import cache
from http.cookies import SimpleCookie
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urljoin, urlsplit

from websockets.client import ClientProtocol
from websockets.exceptions import InvalidStatus
from websockets.uri import parse_uri

from appliance.cli import duplex
from daemons.hostd import kernel
from tests.lab import addresses

CONSOLE = f"https://{addresses.APPLIANCE_DOMAIN}"
PASSWORD = "correct-horse-lab"
SECONDS = 30


@cache
def _trust(lab):
    context = ssl.create_default_context(cafile=Path(lab.plan.authority) / "ca.crt")
    context.load_verify_locations(cadata=lab.run("cat /usr/local/share/ca-certificates/appliance.crt").stdout)
    return context


def dial(lab, url=CONSOLE):
    parts = urlsplit(url)
    with kernel.opened(Path(f"/proc/{lab.plan.pid('keeper')}/ns/net")) as outside, kernel.within_network(outside):
        connection = socket.socket()
    connection.settimeout(SECONDS)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    address = addresses.HOST if addresses.is_within(parts.hostname, addresses.APPLIANCE_DOMAIN) else addresses.OUTSIDE
    connection.connect((address, parts.port or (443 if parts.scheme == "https" else 80)))
    return connection


def secured(lab, url=CONSOLE):
    return _trust(lab).wrap_socket(dial(lab, url), server_hostname=urlsplit(url).hostname)


class Answer(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    body: bytes
    url: str

    @property
    def json(self):
        return json.loads(self.body)


class Person:
    """With a token it is a program. Without, it keeps cookies for each host and sends Origin, as a browser does."""

    def __init__(self, lab, token=None):
        self.lab, self.token, self.cookies = lab, token, {}

    @classmethod
    def invited(cls, org, email, role="member"):
        """A new member of a test's organisation, signed in through their invitation."""
        link = operator_call(org.lab, "POST", f"orgs/{org.name}/members", {"email": email, "role": role})["link"]
        person = cls(org.lab)
        person.api("POST", "links/use", {"secret": link.partition("#")[2], "password": PASSWORD, "kind": "browser"})
        return person

    @classmethod
    def signed_in(cls, lab, email, **more):
        person = cls(lab)
        person.api("POST", "sign-in", {"email": email, "password": PASSWORD, "kind": "browser", **more})
        return person

    def headers_for(self, url, changes=False):
        parts = urlsplit(url)
        if self.token:
            return {"Authorization": f"Bearer {self.token}"}
        cookies = "; ".join(f"{name}={value}" for name, value in self.cookies.get(parts.hostname, {}).items())
        return ({"Cookie": cookies} if cookies else {}) | ({"Origin": f"https://{parts.netloc}"} if changes else {})

    def begin(self, method, url, body=None, headers=None):
        """The reply, with its body unread."""
        parts = urlsplit(url)
        client = http.client.HTTPConnection(parts.netloc)
        client.sock = secured(self.lab, url) if parts.scheme == "https" else dial(self.lab, url)
        sent = self.headers_for(url, method not in ("GET", "HEAD")) | (headers or {})
        target = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
        client.request(method, target, body, {name: value for name, value in sent.items() if value is not None})
        reply = client.getresponse()
        # The reply reads from a duplicate, which is then the last to hold the connection.
        if client.sock:
            client.sock.close()
        for line in reply.headers.get_all("Set-Cookie", []):
            for name, morsel in SimpleCookie(line.partition(";")[0]).items():
                self.cookies.setdefault(parts.hostname, {})[name] = morsel.value
        return reply

    def request(self, method, url, body=None, headers=None, follow=False):
        for _ in range(12):
            with self.begin(method, url, body, headers) as reply:
                answer = Answer(reply.status, reply.headers, reply.read(), url)
            if not (follow and answer.status in (302, 303, 307)):
                return answer
            method, url, body = "GET", urljoin(url, answer.headers["Location"]), None
        raise AssertionError(f"the redirects do not end: {url}")

    def get(self, url, **headers):
        return self.request("GET", url, None, {name.replace("_", "-"): value for name, value in headers.items()}, True)

    def call(self, method, path, body=None, headers=None):
        content = None if body is None else json.dumps(body)
        return self.request(
            method, f"{CONSOLE}/v1/{path}", content, {"Content-Type": "application/json"} | (headers or {})
        )

    def api(self, method, path, body=None):
        answer = self.call(method, path, body)
        assert answer.status < 300, answer
        return answer.json if answer.body else None

    def websocket(self, url, **headers):
        sent = {name: value for name, value in (self.headers_for(url, True) | headers).items() if value is not None}
        # websockets' own client uses one TLS session from two threads, and loses about one handshake in 200.
        protocol = ClientProtocol(parse_uri(url.replace("https", "wss", 1)), max_size=None)
        opened = duplex._Connection(duplex._SharedSocket(secured(self.lab, url)), protocol, close_timeout=1)
        try:
            opened.handshake(sent, timeout=SECONDS)
        except InvalidStatus:
            opened.close_socket()
            raise
        return opened

    def stream(self, workspace, **headers):
        return self.websocket(f"{CONSOLE}/v1/orgs/{workspace.org.name}/workspaces/{workspace.name}/stream", **headers)


def operator_call(lab, method, path, body=None):
    content = "" if body is None else "--json @-"
    curl = f"curl -sS --fail-with-body --unix-socket /run/appliance/control/operator.sock -X {method} {content}"
    return json.loads(lab.run(f"{curl} 'http://api/v1/{path}'", stdin=json.dumps(body).encode()).stdout or "null")


def start(websocket, *command, **fields):
    websocket.send(json.dumps({"type": "start", "command": command, **fields}))


def read_until(websocket, wanted):
    """The output up to the wanted bytes."""
    output = b""
    while wanted not in output:
        frame = websocket.recv(SECONDS)
        assert isinstance(frame, bytes) or json.loads(frame)["type"] == "ready", (frame, output)
        output += frame[1:] if isinstance(frame, bytes) else b""
    return output


def outcome(websocket, seconds=SECONDS):
    """Standard output, standard error, and the last message."""
    streams = {1: bytearray(), 2: bytearray()}
    while True:
        frame = websocket.recv(seconds)
        if isinstance(frame, bytes):
            streams[frame[0]] += frame[1:]
        elif (message := json.loads(frame))["type"] != "ready":
            return streams[1], streams[2], message
