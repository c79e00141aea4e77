"""Segments in Zstandard's seekable format: `zstdcat` reads them whole, and one line costs one small frame."""

import io
import struct
from itertools import accumulate
from pathlib import Path
from typing import Any, BinaryIO

import zstandard

FRAME_BYTES = 1 << 16
_ENTRY = struct.Struct("<II")
_FOOTER = struct.Struct("<IBI")
_SKIPPABLE_MAGIC = 0x184D2A5E
_SEEKABLE_MAGIC = 0x8F92EAB1


def compress(source: BinaryIO) -> bytes:
    compressor = zstandard.ZstdCompressor(write_checksum=True)
    frames, table = [], []
    while part := source.read(FRAME_BYTES):
        frames.append(compressor.compress(part))
        table.append(_ENTRY.pack(len(frames[-1]), len(part)))
    seek_table = b"".join(table) + _FOOTER.pack(len(table), 0, _SEEKABLE_MAGIC)
    return b"".join([*frames, _ENTRY.pack(_SKIPPABLE_MAGIC, len(seek_table)), seek_table])


class Decompressed(io.RawIOBase):
    """Damage is an OSError, as it would be in a plain file."""

    def __init__(self, path: Path) -> None:
        self._file = path.open("rb", buffering=0)
        self._decompress = zstandard.ZstdDecompressor().decompress
        self._position = 0
        self._frame = (-1, b"")
        try:
            self._file.seek(-_FOOTER.size, io.SEEK_END)
            count, _, magic = _FOOTER.unpack(self._file.read(_FOOTER.size))
            self._file.seek(-_FOOTER.size - count * _ENTRY.size, io.SEEK_END)
            table = struct.unpack(f"<{count * 2}I", self._file.read(count * _ENTRY.size))
            if magic != _SEEKABLE_MAGIC or set(table[1:-1:2]) - {FRAME_BYTES}:
                raise OSError
        except (OSError, struct.error):
            self._file.close()
            raise OSError(f"{path} is damaged: it ends in no table of frames") from None
        self._starts = [0, *accumulate(table[::2])]
        self._size = sum(table[1::2])

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        if self._position >= self._size:
            return 0
        number, skipped = divmod(self._position, FRAME_BYTES)
        if self._frame[0] != number:
            self._frame = (number, self._read_frame(number))
        part = self._frame[1][skipped : skipped + len(buffer)]
        buffer[: len(part)] = part
        self._position += len(part)
        return len(part)

    def _read_frame(self, number: int) -> bytes:
        try:
            start, end = self._starts[number : number + 2]
            self._file.seek(start)
            frame, size = self._file.read(end - start), min(FRAME_BYTES, self._size - number * FRAME_BYTES)
            if zstandard.frame_content_size(frame) != size:
                raise ValueError("it has the wrong size")
            return self._decompress(frame)
        except (zstandard.ZstdError, ValueError) as error:
            raise OSError(f"frame {number + 1} of {self._file.name} is damaged: {error}") from None

    def close(self) -> None:
        if hasattr(self, "_file"):
            self._file.close()
        super().close()
