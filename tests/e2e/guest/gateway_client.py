"""Run on a laptop: what JetBrains Gateway does, on one connection of an SSH library that reads the configuration."""

import io
import sys
import tarfile
from pathlib import Path

import paramiko
from paramiko.common import cMSG_CHANNEL_REQUEST

BACKEND = b"""#!/usr/bin/env python3
import socket
with socket.create_server(("127.0.0.1", 0)) as server:
    print(server.getsockname()[1], flush=True)
    client = server.accept()[0]
    client.sendall(client.recv(100).upper())
    input()
"""

host = paramiko.SSHConfig.from_path(Path.home() / ".ssh/appliance/config").lookup(sys.argv[1])
with paramiko.Transport(paramiko.ProxyCommand(host["proxycommand"])) as transport:
    pinned = paramiko.HostKeys(str(Path.home() / ".ssh/appliance/known_hosts"))[host["hostkeyalias"]]["ssh-ed25519"]
    transport.connect(pinned, "anyone", pkey=paramiko.ECDSAKey.generate())

    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w:gz") as packed:
        entry = tarfile.TarInfo("backend")
        entry.size, entry.mode = len(BACKEND), 0o755
        packed.addfile(entry, io.BytesIO(BACKEND))
    sftp = transport.open_sftp_client()
    sftp.mkdir("ide")
    sftp.putfo(io.BytesIO(archive.getvalue()), "ide/backend.tar.gz")

    backend = transport.open_session()
    backend.exec_command("cd ide && tar xf backend.tar.gz && exec ./backend")
    port = int(backend.makefile().readline())
    forward = transport.open_channel("direct-tcpip", ("127.0.0.1", port), ("127.0.0.1", 1))
    forward.sendall(b"joined")
    print(forward.recv(100).decode())

    signal = paramiko.Message()
    signal.add_byte(cMSG_CHANNEL_REQUEST)
    signal.add(backend.remote_chanid, "signal", False, "TERM")
    transport._send_user_message(signal)
    print(backend.recv_exit_status())
