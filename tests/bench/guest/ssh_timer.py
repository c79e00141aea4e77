"""Times one use of ssh: `ssh_timer.py up|down|connect|echo HOST`. Only `connect` counts the time to connect."""

import fcntl
import os
import subprocess
import sys
import time
from statistics import median

MEGABYTES = 400
KEYSTROKES = 200
MODE, HOST = sys.argv[1:]


def started(command, *options):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    ssh = subprocess.Popen(["ssh", "-q", *options, HOST, command], **pipes)
    for pipe in (ssh.stdin, ssh.stdout):
        fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, 1 << 20)
    assert ssh.stdout.readline().strip() == b"ready"
    return ssh, time.perf_counter()


def up():
    block = os.urandom(10**6)
    ssh, began = started("echo ready; LC_ALL=C dd of=/dev/null bs=1M 2>&1")
    for _ in range(MEGABYTES):
        assert ssh.stdin.write(block) == len(block)
    ssh.stdin.close()
    assert b"\n%d bytes" % (MEGABYTES * 10**6) in ssh.stdout.read()
    return ssh, MEGABYTES / (time.perf_counter() - began)


def down():
    ssh, began = started(f"echo ready; read go; dd if=/dev/zero bs=1MB count={MEGABYTES} status=none")
    ssh.stdin.write(b"\n")
    buffer = bytearray(1 << 20)
    assert sum(iter(lambda: ssh.stdout.readinto(buffer), 0)) == MEGABYTES * 10**6
    return ssh, MEGABYTES / (time.perf_counter() - began)


def connect():
    began = time.perf_counter()
    ssh = subprocess.Popen(["ssh", HOST, "true"], stdin=subprocess.DEVNULL)
    ssh.wait()
    return ssh, 1000 * (time.perf_counter() - began)


def echo():
    ssh, _ = started(f"stty raw -echo; echo ready; dd bs=1 count={KEYSTROKES} status=none", "-tt")
    waits = []
    for _ in range(KEYSTROKES):
        time.sleep(0.001)
        began = time.perf_counter()
        ssh.stdin.write(b"k")
        assert ssh.stdout.read(1) == b"k"
        waits.append(time.perf_counter() - began)
    return ssh, 10**6 * median(waits)


client, figure = {"up": up, "down": down, "connect": connect, "echo": echo}[MODE]()
assert client.wait() == 0
print(figure)
