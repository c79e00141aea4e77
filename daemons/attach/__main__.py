"""Ends SSH on the host, and bridges each channel into one workspace."""

import socket
from contextlib import suppress

from appliance import paths
from appliance.wire.attach import Ping
from appliance.wire.calls import Done
from appliance.wire.codec import Channel, decoder_for
from daemons.common.process import begin, listen, peer_name
from daemons.common.threads import serve, stay_alive


def answer(connection: socket.socket) -> None:
    with Channel(connection, decoder_for(Ping)) as channel, suppress(OSError):
        if peer_name(connection) == "control":
            channel.receive()
            channel.send(Done())


def main() -> None:
    begin("attach")
    serve(listen(paths.ATTACH_SOCKET, 0o666), answer)
    stay_alive()


if __name__ == "__main__":
    main()
