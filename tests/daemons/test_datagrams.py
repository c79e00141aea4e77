import socket

from daemons.dns.datagrams import BATCH, Datagrams


def test_each_reply_goes_to_its_own_asker_across_batches_and_gaps():
    def replier_for(address):
        return lambda query: None if int(query) % 7 == 0 else f"{address} asked {query.decode()}".encode()

    sockets = [socket.socket(type=socket.SOCK_DGRAM) for _ in range(3)]
    server, *clients = sockets
    for number, each in enumerate(sockets, 1):
        each.bind((f"127.0.0.{number}", 0))
        each.settimeout(5)
    numbers = range(BATCH + 20)
    for number in numbers:
        clients[number % 2].sendto(b"%d" % number, server.getsockname())
    datagrams = Datagrams()
    assert [datagrams.serve(server, replier_for) for _ in range(3)] == [True, False, False]
    for number in (number for number in numbers if number % 7):
        assert clients[number % 2].recv(99) == b"127.0.0.%d asked %d" % (2 + number % 2, number)
    for each in sockets:
        each.close()
