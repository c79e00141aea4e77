"""One workspace whose git reaches the same upstream by several ways, each to a copy of the repository of its own."""

import base64
import functools
import shlex

from tests.bench import git_history, git_proxy
from tests.e2e.driving import Org, fresh_name
from tests.lab.commands import call
from tests.lab.github import GitHub
from tests.lab.outside.services.github import plain
from tests.lab.outside.services.github.sites import GITEA_HOST, GITEA_TOKEN

OWNER = "bench"
BRANCH = "work"
# Gitea goes on working after it has answered; that must not be charged to the next round.
SECONDS_TO_SETTLE = 0.5
# Sent unasked, so that no peer pays for a first request that is refused.
CREDENTIAL = "http.extraHeader=Authorization: Basic " + base64.b64encode(f"lab:{GITEA_TOKEN}".encode()).decode()
SETTINGS = ["user.name=Dev", "user.email=dev@lab.test", "gc.auto=0", "maintenance.auto=false"]

# Three of the 2,000 files get five more lines each.
SMALL_COMMIT = """
git ls-files | awk 'NR % 666 == 3 + {number} * 37 % 663' | while read -r file; do
    printf 'def revision_{number}(value):\\n    result = value + {number}\\n    return result\\n\\n\\n' >>"$file"
done
git commit -qam 'Add revision {number}'
"""


class Side:
    def __init__(self, stage, repo, url, settings=(), needs_second_push=False):
        self.hub, self.workspace, self.repo = stage.hub, stage.workspace, repo
        self.folder = repo.partition("/")[2]
        options = [f"--config={setting}" for setting in (*SETTINGS, *settings)]
        self._clone = shlex.join(["git", "clone", "--quiet", "--branch", BRANCH, *options, url, self.folder])
        self._push = "git push --quiet || git push --quiet" if needs_second_push else "git push --quiet"
        self.pushes = 0

    def clone(self):
        """Milliseconds for a whole clone and its checkout, in place of the last one."""
        milliseconds = self._timed(f"rm -rf {self.folder}", self._clone, f"cd {self.folder}")
        commits = self.workspace.run(f"git -C {self.folder} rev-list --count HEAD").stdout
        assert int(commits) == git_history.COMMITS + self.pushes
        return milliseconds

    def age(self, pushes):
        """Make so many pushes, untimed."""
        numbers = range(self.pushes + 1, self.pushes + pushes + 1)
        script = "".join(f"{SMALL_COMMIT.format(number=number)}{self._push}\n" for number in numbers)
        self.workspace.run(
            f"cd {self.folder} && cat >../age.sh && bash -e ../age.sh", stdin=script.encode(), timeout=900
        )
        self.pushes += pushes

    def push(self):
        """Milliseconds to push one small commit."""
        self.pushes += 1
        return self._timed(f"cd {self.folder}; {SMALL_COMMIT.format(number=self.pushes)}", self._push, "")

    def check_that_secrets_are_refused(self):
        """Else the figures would be those of a side that does not scan."""
        before = self._upstream()
        commit = f"cd {self.folder} && cat >deploy.pem && git add deploy.pem && git commit -qm 'Add a key'"
        self.workspace.run(commit, stdin=call("openssl", "genrsa", "-traditional", "2048"))
        refused = self.workspace.run(f"cd {self.folder}; {self._push}", check=False)
        assert refused.returncode and "deploy.pem" in refused.stderr and self._upstream() == before, refused
        self.workspace.run(f"git -C {self.folder} reset --quiet --hard HEAD~")

    def _timed(self, before, command, after):
        """Timed inside the workspace. It counts only if the clone and upstream then agree."""
        script = f"""set -e
        {before}
        sleep {SECONDS_TO_SETTLE}
        started=$EPOCHREALTIME
        {command}
        ended=$EPOCHREALTIME
        {after}
        echo $started $ended $(git rev-parse HEAD)
        """
        started, ended, head = self.workspace.run(script).stdout.split()
        assert head == self._upstream(), f"{self.repo} is not at {head}"
        return (float(ended) - float(started)) * 1000

    def _upstream(self):
        return self.hub.git(self.repo, "rev-parse", BRANCH)


class Stage:
    def __init__(self, lab):
        self.hub, self.org = GitHub(lab), Org(lab)
        self.org.cli(f"egress allow {GITEA_HOST}")
        self.hub.install(OWNER)
        self.org.cli(f"repo bind {OWNER}")
        self.org.cli("policy set gate.enabled true")
        self.workspace = self.org.workspace()

    def ours(self, gitea=True):
        repo = self._new_copy("broker", gitea)
        self.org.cli(f"repo grant {repo}")
        return Side(self, repo, f"https://github.com/{repo}")

    def direct(self, gitea=True):
        repo = self._new_copy("direct", gitea)
        return Side(self, repo, f"https://{GITEA_HOST}/{repo}.git", [CREDENTIAL])

    def git_proxy(self, in_one_push, gitea):
        repo = self._new_copy("finos", gitea)
        url = git_proxy.start(self.workspace, repo, in_one_push)
        return Side(self, repo, url, [CREDENTIAL, "http.proxy="], needs_second_push=not in_one_push)

    def _new_copy(self, prefix, gitea):
        repo, history = self.hub.create_repo(f"{OWNER}/{fresh_name(prefix)}"), git_history.layer()
        call("cp", "--recursive", history / "objects", self.hub.path(repo))
        tip = call("git", "-C", history, "rev-parse", "main").strip()
        for branch in ("main", BRANCH):
            self.hub.git(repo, "update-ref", f"refs/heads/{branch}", tip)
        if not gitea:
            (self.hub.path(repo) / plain.MARKER).touch()
        return repo


@functools.cache
def stage(lab):
    return Stage(lab)
