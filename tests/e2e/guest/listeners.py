"""Run in a workspace: on a port and on a socket, answers with the size of what it was sent, once that has ended."""

import socketserver
import threading


class Count(socketserver.StreamRequestHandler):
    def handle(self):
        self.wfile.write(b"%d bytes\n" % len(self.rfile.read()))


threading.Thread(target=socketserver.ThreadingUnixStreamServer("/tmp/count.sock", Count).serve_forever).start()
socketserver.ThreadingTCPServer.request_queue_size = 128
socketserver.ThreadingTCPServer(("127.0.0.1", 7000), Count).serve_forever()
