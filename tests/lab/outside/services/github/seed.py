"""Builds Gitea's data folder, which every lab copies: `python -m ... GITEA FOLDER`, with an empty /run."""

import base64
import json
import sys
from pathlib import Path

from tests.lab.outside.services.github.gitea import Gitea

IS_PRIVATE = {"acme/app": True, "globex/app": True, "opensource/lib": False}
LABDEMO = {
    "pyproject.toml": (
        '[build-system]\nrequires = ["setuptools"]\nbuild-backend = "setuptools.build_meta"\n\n'
        '[project]\nname = "labdemo"\nversion = "1.0"\n'
    ),
    "labdemo/__init__.py": 'GREETING = "hello from labdemo"\n',
}


def main(program, folder):
    gitea = Gitea(program, Path(folder))
    gitea.initialise()
    for name, private in IS_PRIVATE.items():
        gitea.create_repository(name, private)
    files = [
        {"operation": "create", "path": path, "content": base64.b64encode(text.encode()).decode()}
        for path, text in LABDEMO.items()
    ]
    gitea.api("POST", "/repos/opensource/lib/contents", files=files, message="Add labdemo")
    gitea.process.terminate()
    gitea.process.wait()
    (gitea.folder / "seeded.json").write_text(json.dumps(IS_PRIVATE))


if __name__ == "__main__":
    main(*sys.argv[1:])
