"""Times steps on the lab host itself, so that the cost of entering the lab is in nobody's figure."""

import http.client
import json
import socket
import subprocess
import sys
import time

OPERATOR_SOCKET = "/run/appliance/control/operator.sock"


def post(path, body):
    connection = http.client.HTTPConnection("localhost")
    connection.sock = socket.socket(socket.AF_UNIX)
    connection.sock.connect(OPERATOR_SOCKET)
    connection.request("POST", path, json.dumps(body).encode(), {"Content-Type": "application/json"})
    response = connection.getresponse()
    text = response.read().decode()
    connection.close()
    if response.status >= 300:
        sys.exit(f"POST {path}: {response.status} {text}")
    return text


def run(words):
    return subprocess.run(words, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True, check=True).stdout


def main(steps):
    started = time.perf_counter()
    outputs = [post(**step) if isinstance(step, dict) else run(step) for step in steps]
    print(json.dumps({"milliseconds": (time.perf_counter() - started) * 1000, "output": outputs[-1]}))


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
