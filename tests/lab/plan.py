"""What one lab is made of, and where its files lie. Its keeper and its users share nothing else."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path

from tests.lab import cache


@dataclass(frozen=True)
class Plan:
    name: str
    systemd: bool
    authority: str
    registries: list[str]
    # The host's read-only layers, the topmost first. Each has a folder `root`, and may have `volumes`.
    layers: list[str]
    # What the services' stand-ins run from, by name.
    services: dict[str, str] = field(default_factory=dict)

    @classmethod
    def load(cls, name):
        return cls(**json.loads((cache.LABS / name / "plan.json").read_text()))

    def save(self):
        (self.directory / "plan.json").write_text(json.dumps(asdict(self)))

    @property
    def directory(self):
        return cache.LABS / self.name

    @property
    def disk(self):
        """All that the host has written, in the form of a layer."""
        return self.directory / "disk"

    @property
    def seen(self):
        return self.directory / "seen.jsonl"

    @property
    def gitea(self):
        """Gitea's data. It is there once Gitea has been needed."""
        return self.directory / "gitea"

    @property
    def log(self):
        return self.directory / "log"

    def pid(self, process):
        """The id on this machine of the `keeper`, or of the host's `init`."""
        return int((self.directory / f"{process}.pid").read_text())

    def note_pid(self, process, pid):
        (self.directory / f"{process}.pid").write_text(str(pid))

    @property
    def blank_root(self):
        return Path(self.layers[-1]) / "root"
