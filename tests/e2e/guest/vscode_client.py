"""Run on a laptop: what VS Code's Remote-SSH does. It feeds a script to `ssh -T -D`, then uses the forward."""

import json
import re
import socket
import struct
import subprocess
import sys
from uuid import uuid4

from websockets.sync.client import connect

HOST, SOCKS_PORT, TOKEN = sys.argv[1], int(sys.argv[2]), "dummy-token"
SCRIPT = rb"""
editor=/.appliance/editor
server=$editor/share/code-server/lib/vscode
mkdir -p ~/.vscode-server && cd ~/.vscode-server
$editor/bin/node $server/out/server-main.js --host=127.0.0.1 --port=0 --connection-token=dummy-token \
    --accept-server-license-terms --telemetry-level=off --server-data-dir=$PWD &>log </dev/null &
echo $! >pid
until grep -q 'listening on' log || ! kill -0 $!; do sleep 0.2; done
cat log >&2
echo "listeningOn==$(sed -n 's/.*listening on //p' log)==commit==$(jq -r .commit $server/product.json)=="
while true; do sleep 180; printf ' '; done
"""
CONTROL = 2


def through_socks(port):
    connection = socket.create_connection(("127.0.0.1", SOCKS_PORT), 60)
    connection.sendall(b"\x05\x01\x00")
    assert connection.recv(2) == b"\x05\x00"
    connection.sendall(b"\x05\x01\x00\x01" + socket.inet_aton("127.0.0.1") + port.to_bytes(2))
    assert connection.recv(10, socket.MSG_WAITALL)[1] == 0
    return connection


def exchange(websocket, **fields):
    body = json.dumps(fields).encode()
    websocket.send(struct.pack("!BIII", CONTROL, 0, 0, len(body)) + body)
    while (reply := websocket.recv(60))[0] != CONTROL:
        pass
    return json.loads(reply[13 : 13 + int.from_bytes(reply[9:13])])


pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
with subprocess.Popen(["ssh", "-T", "-D", str(SOCKS_PORT), HOST, "bash"], **pipes) as ssh:
    try:
        ssh.stdin.write(SCRIPT)
        ssh.stdin.flush()
        port, commit = re.fullmatch(r"listeningOn==(\d+)==commit==(\w+)==\n", ssh.stdout.readline().decode()).groups()
        url = f"ws://127.0.0.1:{port}/?reconnectionToken={uuid4()}&reconnection=false&skipWebSocketFrames=false"
        with connect(url, sock=through_socks(int(port)), compression=None, close_timeout=1) as websocket:
            challenge = exchange(websocket, type="auth", auth=TOKEN, data="x")
            management = exchange(
                websocket, type="connectionType", commit=commit, signedData=TOKEN, desiredConnectionType=1
            )
        print(challenge["type"], management["type"])
    finally:
        ssh.terminate()
