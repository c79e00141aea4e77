"""The chains of one host: which there are, whose each is, and how far back each reaches."""

from datetime import datetime
from pathlib import Path
from typing import NamedTuple

import msgspec

from appliance import paths
from appliance.audit.checkpoints import VERIFIER_FILE
from appliance.audit.events.base import PLATFORM_CHAIN
from appliance.audit.segments import last_checkpoint, lines_backwards, read_link, segments, whole_lines
from appliance.errors import NotFound, Unavailable
from appliance.names import checked_id

ORIGIN_FILE = "origin.json"
"""What a chain's first line said, kept from when retention drops that line."""


class Origin(msgspec.Struct):
    org: str | None = None
    time: datetime | None = None
    dropped_until: datetime | None = None


class Shelf(NamedTuple):
    chains: Path = paths.CHAINS
    checkpoints: Path = paths.CHECKPOINTS

    def folder(self, chain: str) -> Path:
        return self.chains / (chain if chain == PLATFORM_CHAIN else checked_id(chain))

    def names(self) -> list[str]:
        """A chain that has checkpoints counts even if its folder is gone."""
        found = {path.name for path in self.chains.glob("*/")} | {
            path.stem for path in self.checkpoints.glob("*.jsonl")
        }
        return sorted(
            name for name in found if name == PLATFORM_CHAIN or (name.startswith("org_") and name.isidentifier())
        )

    def _first_line(self, chain: str) -> Origin:
        try:
            lines = (line for segment in segments(self.folder(chain)) for line in whole_lines(segment))
            return msgspec.json.decode(next(lines, b""), type=Origin)
        except (OSError, ValueError):
            return Origin()

    def origin(self, chain: str) -> Origin:
        try:
            return msgspec.json.decode((self.folder(chain) / ORIGIN_FILE).read_bytes(), type=Origin)
        except (OSError, ValueError):
            return self._first_line(chain)

    def org_of(self, chain: str) -> str | None:
        return None if chain == PLATFORM_CHAIN else self.origin(chain).org

    def chain_of(self, org: str) -> str:
        """A name can be used again; it means the latest organisation that had it."""
        fitting = [chain for chain in self.names() if self.org_of(chain) == org]
        if not fitting:
            raise NotFound(f"no chain starts with the creation of {org}; leave out --org to see them all")
        return max(fitting, key=lambda chain: str(self.origin(chain).time))

    def horizon(self, chain: str) -> datetime | None:
        """If the chain's first lines have been dropped: when the last of them was written."""
        dropped = any(int(first.stem) > 1 for first in segments(self.folder(chain))[:1])
        return self.origin(chain).dropped_until or self._first_line(chain).time if dropped else None

    def length(self, chain: str) -> int:
        for segment in reversed(segments(self.folder(chain))):
            for line in lines_backwards(segment):
                return read_link(line).seq
        return 0

    def notes(self, chains: list[str]) -> list[str]:
        """The last checkpoint of each that has one."""
        stored = (last_checkpoint(self.checkpoints, self.folder(chain).name) for chain in chains)
        return [each.note for each in stored if each]

    def keys(self) -> str:
        """The public keys, newest first, one a line."""
        path = self.checkpoints / VERIFIER_FILE
        try:
            return path.read_text(errors="replace").strip()
        except FileNotFoundError:
            raise Unavailable(f"{path} is missing; hostd writes it when it starts") from None
