"""The layers that the GitHub stand-in runs from."""

import shutil
import sys
from pathlib import Path

from tests.lab import cache, checkout, conda
from tests.lab.commands import call

GITEA = "gitea=1.25.5"
GRAPHQL_LIBRARY = "graphql-core==3.2.8"
GRAPHQL_SCHEMA = "@octokit/graphql-schema@15.26.1"
STAND_IN = Path(__file__).parent / "outside/services/github"
APP_KEY = "github-app.pem"


def layers():
    # Gitea needs only libc and this machine's git.
    program = conda.layer("gitea", [GITEA], dependencies=False) / "bin/gitea"
    inputs = [program, *((STAND_IN / name).read_text() for name in ("seed.py", "gitea.py", "app.ini", "update-hook"))]
    seed = cache.layer("github", inputs, lambda directory: _build_seed(directory, program))
    graphql = cache.layer("graphql", [GRAPHQL_LIBRARY, GRAPHQL_SCHEMA], _build_graphql)
    return {"gitea": str(program), "github": str(seed), "graphql": str(graphql)}


def give_app_key(plan, root):
    shutil.copy(Path(plan.services["github"]) / APP_KEY, root / "root" / APP_KEY)


def _build_seed(directory, program):
    call("openssl", "genrsa", "-traditional", "-out", directory / APP_KEY, "2048")
    call(
        *("unshare", "--mount", "--net", "--pid", "--fork", "--kill-child"),
        *("sh", "-c", 'mount -t tmpfs tmpfs /run && exec "$@"', "seed"),
        *(sys.executable, "-m", "tests.lab.outside.services.github.seed", program, directory / "gitea"),
        cwd=checkout.ROOT,
    )


def _build_graphql(directory):
    call("/usr/bin/python3", "-m", "pip", "install", "--no-deps", "--target", directory / "library", GRAPHQL_LIBRARY)
    tarball = directory / call("npm", "pack", "--silent", "--ignore-scripts", GRAPHQL_SCHEMA, cwd=directory).strip()
    call("tar", "-x", "-f", tarball, "-C", directory, "--strip-components=1", "package/schema.json")
    tarball.unlink()
