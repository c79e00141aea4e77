"""A record in a folder, kept by the real writer and the real notary."""

import io
from hashlib import sha256

from appliance import config
from appliance.audit.checkpoints import Keyring
from appliance.audit.events import CredentialSet
from appliance.audit.export import Order, write_export
from appliance.audit.formats import Sender
from appliance.audit.offline import verify_export
from appliance.audit.segments import last_checkpoint, segments, whole_lines
from appliance.audit.shelf import Shelf
from appliance.audit.verify import verify_chain
from appliance.audit.writer import ChainWriter
from appliance.wire.hostd import SignCheckpoint
from daemons.hostd.signing import Notary

CHAIN = "platform"
ACME, GLOBEX = (f"org_{digit * 20}" for digit in "ab")
SENDER = Sender("appliance.test", "1.0")


class Record:
    def __init__(self, folder, segment_bytes=1 << 20, chain=CHAIN, **settings):
        self.folder, self.segment_bytes, self.chain = folder, segment_bytes, chain
        self.settings = config.Record(**{"reserve_bytes": 1 << 14} | settings)
        self.shelf = Shelf(folder, folder)
        self.notary = Notary(folder, folder)
        self.reopen()

    def reopen(self):
        stored = last_checkpoint(self.folder, self.chain)
        self.writer = ChainWriter(self.folder / self.chain, stored and stored.claim, self.settings, self.segment_bytes)

    def add(self, count, sign=True, **fields):
        return self.write([CredentialSet(chain=self.chain, name="key", **fields) for _ in range(count)], sign)

    def write(self, events, sign=True):
        for event in events:
            self.writer.append([event], "hostd")
        if sign and (tree := self.writer.tree).size:
            self.notary.sign(SignCheckpoint(self.chain, tree.size, tree.root(), tree.last_leaf))
        return self

    @property
    def keys(self):
        self.notary.signer()
        return Keyring.parse(self.shelf.keys())

    @property
    def note(self):
        return last_checkpoint(self.folder, self.chain).note

    @property
    def segments(self):
        return segments(self.folder / self.chain)

    @property
    def file(self):
        return self.segments[-1]

    @property
    def lines(self):
        return [line for segment in self.segments for line in whole_lines(segment)]

    def edit(self, change):
        lines = self.file.read_bytes().splitlines(keepends=True)
        change(lines)
        self.file.write_bytes(b"".join(lines))

    def verify(self, *kept):
        return verify_chain(self.shelf, self.chain, self.keys, list(map(self.keys.open, kept)))

    def export(self, chains=None, **order):
        lines, proof = io.BytesIO(), io.BytesIO()
        write_export(self.shelf, Order(chains or [self.chain], **order), SENDER, lines.write, proof.write)
        return lines.getvalue(), proof.getvalue()

    def verify_export(self, lines, proof, *kept):
        return verify_export("file", io.BytesIO(lines), io.BytesIO(proof), self.keys, list(map(self.keys.open, kept)))


def rfc_6962_root(entries):
    if len(entries) <= 1:
        return sha256(b"\0" + entries[0] if entries else b"").digest()
    split = 1 << (len(entries) - 1).bit_length() - 1
    return sha256(b"\1" + rfc_6962_root(entries[:split]) + rfc_6962_root(entries[split:])).digest()
