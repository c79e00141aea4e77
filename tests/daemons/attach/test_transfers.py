"""The watchers find the same files however a stream is cut into pieces, and whatever the files hold."""

from hypothesis import given
from hypothesis import strategies as st
from paramiko.sftp import CMD_CLOSE, CMD_DATA, CMD_HANDLE, CMD_OPEN, CMD_READ, CMD_STATUS, CMD_WRITE

from daemons.attach.transfers import watcher_for
from daemons.attach.transport import packed

NAMES = st.text("ab é", min_size=1, max_size=8)
CONTENTS = st.builds(bytes.__mul__, st.binary(max_size=20) | st.just(b"C0644 1 decoy\n"), st.integers(0, 200))
FILES = st.lists(st.tuples(NAMES, CONTENTS, st.booleans()), max_size=4)
PIECES = st.sampled_from([1, 3, 7, 1043, 1044, 1045, 1 << 20])


def watching(kind):
    moved = []
    return watcher_for(kind, lambda *file: moved.append(file)), moved


def feed(take, data, piece):
    for at in range(0, len(data), piece):
        take(data[at : at + piece])


def framed(*packets):
    return b"".join(len(packet).to_bytes(4) + packet for packet in packets)


def expected(files, folder=""):
    return [(folder + name, *((len(data), 0) if upload else (0, len(data)))) for name, data, upload in files]


@given(FILES, PIECES)
def test_sftp_counts_what_the_server_confirmed(files, piece):
    watcher, moved = watching("sftp")
    requests, replies = [packed(CMD_OPEN, 999, "missing", 1, 0)], [packed(CMD_STATUS, 999, 2, "", "")]
    for index, (name, data, upload) in enumerate(files):
        number, handle = 10 * index, bytes(4)
        carry = (
            packed(CMD_WRITE, number + 1, handle, 0, 0, data)
            if upload
            else packed(CMD_READ, number + 1, handle, 0, 0, 9)
        )
        carried = packed(CMD_STATUS, number + 1, 0, "", "") if upload else packed(CMD_DATA, number + 1, data)
        requests += [packed(CMD_OPEN, number, name, 1, 0), carry, packed(CMD_WRITE, number + 2, handle, 0, 0, b"lost")]
        replies += [packed(CMD_HANDLE, number, handle), carried, packed(CMD_STATUS, number + 2, 4, "", "")]
        requests.append(packed(CMD_CLOSE, number + 3, handle))
        replies.append(packed(CMD_STATUS, number + 3, 0, "", ""))
    feed(watcher.inbound, framed(*requests), piece)
    feed(watcher.outbound, framed(*replies), piece)
    assert moved == expected(files)


@given(FILES, PIECES, st.booleans())
def test_scp_names_files_below_their_folders(files, piece, upload):
    watcher, moved = watching("scp")
    entries = b"".join(b"T1 0 1 0\nC0644 %d %s\n%s\0" % (len(data), name.encode(), data) for name, data, _ in files)
    stream = b"D0755 0 top\nD0755 0 left\nE\n" + entries + b"E\nC0644 9 cut short\nabc"
    sender, receiver = (watcher.inbound, watcher.outbound)[:: 1 if upload else -1]
    feed(receiver, b"\0\0\x01scp: a warning\n\0", piece)
    feed(sender, stream, piece)
    watcher.close()
    sent = [(f"top/{name}", data, upload) for name, data, _ in files]
    assert moved == expected([*sent, ("cut short", b"abc", upload)])


@given(st.sampled_from(["sftp", "scp"]), st.lists(st.binary(max_size=30)), st.booleans())
def test_nonsense_names_no_file(kind, pieces, in_frames):
    watcher, moved = watching(kind)
    for piece in pieces:
        watcher.inbound(framed(piece) if in_frames else piece)
        watcher.outbound(framed(piece) if in_frames else piece)
    watcher.close()
    assert moved == []
