"""A generated repository with a long history and a tree like a real project's. It is the same on every machine."""

import os
import random
import subprocess
from pathlib import Path

from tests.lab import cache
from tests.lab.commands import call

COMMITS = 20_000
FIRST_FILES, LAST_FILES = 200, 2_000
FIRST_SECOND, SECONDS_BETWEEN_COMMITS = 1_500_000_000, 10_000
NOUNS = (
    *("account", "batch", "cache", "client", "config", "cursor", "event", "field", "filter", "handler", "index"),
    *("invoice", "item", "job", "layout", "limit", "message", "model", "order", "page", "parser", "queue", "record"),
    *("report", "request", "result", "route", "schema", "status", "stream", "task", "user", "value", "view"),
)
VERBS = ("add", "build", "check", "close", "count", "find", "load", "merge", "parse", "read", "send", "sort", "update")
ENVIRONMENT = {"PATH": os.defpath}


def layer():
    """A bare repository, packed as a git host keeps it, whose history is on `main`."""
    return cache.layer("git-history", Path(__file__).read_text(), _build)


def _build(directory):
    git = ("git", "-C", directory)
    call(*git, "init", "--bare", "--initial-branch=main", env=ENVIRONMENT)
    with subprocess.Popen([*git, "fast-import", "--quiet"], stdin=subprocess.PIPE, env=ENVIRONMENT) as importer:
        importer.stdin.writelines(text.encode() for text in Project().history())
    assert importer.returncode == 0
    call(*git, "repack", "-adf", "--write-bitmap-index", env=ENVIRONMENT)
    call(*git, "commit-graph", "write", "--reachable", env=ENVIRONMENT)


class Project:
    def __init__(self):
        self.random = random.Random(0)
        self.files = {}
        self.paths = []
        self.folders = [
            "/".join([top, *self.random.sample(NOUNS, self.random.randint(1, 3))])
            for top in ("src", "src", "src", "tests", "tools")
            for _ in range(40)
        ]

    def history(self):
        for number in range(COMMITS):
            changed = [self._edit() for _ in range(self.random.choice((1, 1, 1, 2, 2, 3, 6)))] if number else []
            while len(self.paths) < FIRST_FILES + (LAST_FILES - FIRST_FILES) * (number + 1) // COMMITS:
                changed.append(self._add())
            author, seconds = self.random.randrange(40), FIRST_SECOND + number * SECONDS_BETWEEN_COMMITS
            yield f"commit refs/heads/main\ncommitter Author {author} <author{author}@lab.test> {seconds} +0000\n"
            yield _data(f"{self.random.choice(VERBS).title()} the {self._name().replace('_', ' ')}\n")
            for path in changed:
                yield f"M 100644 inline {path}\n{_data(''.join(self.files[path]))}"

    def _add(self):
        path = f"{self.random.choice(self.folders)}/{self._name()}_{len(self.paths)}.py"
        self.files[path] = [self._function() for _ in range(1 + int(self.random.lognormvariate(2, 0.8)))]
        self.paths.append(path)
        return path

    def _edit(self):
        path = self.random.choice(self.paths)
        at = self.random.randrange(len(self.files[path]))
        self.files[path][at : at + self.random.choice((0, 1, 1))] = [self._function()]
        return path

    def _name(self):
        return "_".join(self.random.sample(NOUNS, 2))

    def _function(self):
        steps = "".join(
            f"    {self._name()} = {self.random.choice(VERBS)}({self._name()}, {self.random.randrange(1000)})\n"
            for _ in range(self.random.randint(2, 8))
        )
        return f"def {self.random.choice(VERBS)}_{self._name()}({self._name()}):\n{steps}\n\n"


def _data(text):
    return f"data {len(text)}\n{text}\n"
