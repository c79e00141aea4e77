"""Ends SSH on the host, and bridges each channel into one workspace."""

import logging

from appliance import paths
from daemons.attach.server import Server
from daemons.common.notes import Notes
from daemons.common.process import begin, listen
from daemons.common.threads import serve, stay_alive


def main() -> None:
    begin("attach")
    # It would log a traceback for each client's mistake. The record says why a connection ended.
    logging.getLogger("paramiko").setLevel(logging.CRITICAL)
    notes = Notes()
    notes.start()
    server = Server(notes)
    serve(listen(paths.ATTACH_SOCKET, 0o666), server.serve)
    stay_alive()
    server.stop()
    notes.flush()


if __name__ == "__main__":
    main()
