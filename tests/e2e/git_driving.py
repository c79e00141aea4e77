"""An organisation with a repository owner of its own upstream, and git in its workspaces."""

import json

from tests.e2e.driving import Org, eventually, fresh_name
from tests.lab.github import GitHub

DEV = "dev@team.test"
# `change FILE TEXT` commits it. Nothing may prompt, and every step must work.
PRELUDE = """
set -eo pipefail
export GIT_TERMINAL_PROMPT=0
change() { mkdir -p "$(dirname "$1")"; echo "${2:-$RANDOM$RANDOM}" >> "$1"; git add -A; git commit -qm "change $1"; }
"""


class Team(Org):
    def __init__(self, lab):
        super().__init__(lab)
        self.hub, self.owner = GitHub(lab), self.name
        self.hub.install(self.owner)
        lab.run(
            f"appliance repo bind {self.owner} --org {self.name} && "
            f"appliance member add {DEV} --name 'Zoë \"Z\" O\\Dev' --org {self.name}"
        )
        self.home = self.workspace(owner=DEV)

    def repo(self, grant="", cloned=True, **options):
        """With a grant of None it is not granted."""
        repo = Repo(self, self.hub.create_repo(f"{self.owner}/{fresh_name('repo')}", **options))
        if grant is not None:
            self.cli(f"repo grant {repo.full_name} {grant}")
            if cloned:
                repo.clone()
        return repo

    def pending_push(self):
        (request,) = eventually(lambda: [each for each in self.json("approvals list") if each["kind"] == "push"], 30)
        return request


class Repo:
    def __init__(self, team, full_name):
        self.team, self.full_name, self.name = team, full_name, full_name.partition("/")[2]
        self.url = f"https://github.com/{full_name}"
        self.workspace, self.select = team.home, ""

    def _script(self, script):
        return f"exec 2>&1\n{self.select}{PRELUDE}\nmkdir -p ~/{self.name}; cd ~/{self.name}\n{script}"

    def run(self, script, **options):
        """What it prints, in the clone."""
        return self.workspace.run(self._script(script), **options).stdout

    def spawn(self, script):
        return self.workspace.spawn(self._script(script))

    def clone(self):
        return self.run(f"git clone -q {self.url} .")

    def refused(self, script):
        """What it prints. It must fail, and leave upstream as it was."""
        before = self.refs()
        done = self.workspace.run(self._script(script), check=False)
        assert done.returncode, done.stdout
        assert self.refs() == before
        return done.stdout

    def upstream(self, *arguments, **options):
        return self.team.hub.git(self.full_name, *arguments, **options)

    def refs(self):
        return dict(
            line.split() for line in self.upstream("for-each-ref", "--format=%(refname) %(objectname)").splitlines()
        )

    def head(self):
        return self.run("git rev-parse HEAD").strip()

    def label(self, commit):
        """`appliance label verify` in a clone on the host that never met the broker."""
        clone, verify = f"/tmp/{self.name}.git", f"appliance label verify {commit} --json"
        url = self.team.hub.direct_url(self.full_name)
        script = f"rm -rf {clone}; git clone -q --mirror {url} {clone}; cd {clone}; {verify}"
        return [each["predicate"] for each in json.loads(self.team.lab.run(script).stdout)]
