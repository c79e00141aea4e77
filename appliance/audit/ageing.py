"""What happens to old segments: they are compressed, and dropped once they are older than the retention."""

import os
from collections.abc import Callable
from datetime import UTC, datetime
from itertools import pairwise

import msgspec

from appliance.audit.compression import Decompressed, compress
from appliance.audit.events.record import LinesDropped
from appliance.audit.onward import last_delivery
from appliance.audit.segments import compressed_path, last_checkpoint, last_written, segment_numbers, segment_path
from appliance.audit.shelf import ORIGIN_FILE, Shelf
from appliance.config import Record
from appliance.files import sync_directory, write_atomically


def compress_one(shelf: Shelf, chain: str) -> bool:
    """The oldest plain segment that is complete and signed. Returns whether there was one."""
    folder, stored = shelf.folder(chain), last_checkpoint(shelf.checkpoints, chain)
    for number, following in pairwise(segment_numbers(folder)):
        segment = segment_path(folder, number)
        if stored and following - 1 <= stored.claim.size and segment.exists():
            packed, written = compressed_path(segment), segment.stat().st_mtime_ns
            with segment.open("rb") as file:
                write_atomically(packed, compress(file))
            with Decompressed(packed) as copy:
                if copy.readall() != segment.read_bytes():
                    raise OSError(f"{packed} does not read back as it was written")
            os.utime(packed, ns=(written, written))
            segment.unlink()
            return True
    return False


def drop_expired(
    shelf: Shelf, chain: str, settings: Record, now: float, record: Callable[[LinesDropped], None]
) -> None:
    """`record` returns once the event is signed. Nothing goes that a collector has yet to get."""
    folder = shelf.folder(chain)
    if settings.retention_days is None or not (numbers := segment_numbers(folder)):
        return
    length = shelf.length(chain)
    delivered = min((last_delivery(shelf, name).seq(chain) for name in settings.forward), default=length)
    through, until = 0, 0.0
    for number, following in pairwise([*numbers, length + 1]):
        written = last_written(segment_path(folder, number))
        if written > now - settings.retention_days * 86400 or not number <= following - 1 <= delivered:
            break
        through, until = following - 1, written
    if not through:
        return
    origin = shelf.origin(chain)
    origin.dropped_until = datetime.fromtimestamp(until, UTC)
    record(
        LinesDropped(
            chain=chain,
            org=shelf.org_of(chain),
            through=through,
            until=origin.dropped_until,
            retention_days=settings.retention_days,
        )
    )
    # The event has started a new segment if the newest was among the old.
    kept = max(number for number in segment_numbers(folder) if number <= through + 1)
    # Oldest first and frontiers last, so that what a crash leaves still verifies.
    doomed = [path for path in folder.glob("[0-9]*") if int(path.name[:15]) < kept]
    try:
        write_atomically(folder / ORIGIN_FILE, msgspec.json.encode(origin))
    finally:
        for path in sorted(doomed, key=lambda path: (path.suffix == ".frontier", path.name)):
            path.unlink()
        sync_directory(folder)
