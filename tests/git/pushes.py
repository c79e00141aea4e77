"""Real repositories on disk, and a push between two of them as the broker would judge it."""

import os
import random
import string
import subprocess
from itertools import count

from appliance.git.gate import Judge, Ran
from appliance.git.names import Repository
from appliance.git.protocol import ZERO, Update
from appliance.git.quarantine import Quarantine
from appliance.git.runner import Git, Job, make_repository
from appliance.policy.git import CHECKS, Gate, GateRules, Grant, Rights

ENVIRONMENT = {
    "PATH": os.defpath,
    **{f"GIT_{role}_{part}": "dev@a.test" for role in ("AUTHOR", "COMMITTER") for part in ("NAME", "EMAIL")},
}
WRITE = Grant(write=True)
_numbers = count()


def made_up_token(seed):
    return "ghp_" + "".join(random.Random(seed).choices(string.ascii_letters + string.digits, k=36))


def gate(largest_file=1 << 30, second_person=False, **actions):
    return Gate(dict.fromkeys(CHECKS, "block") | actions, largest_file, second_person)


class Repositories:
    """A clone, and its upstream, which stands in for the mirror too."""

    def __init__(self, folder, scanner):
        self.folder, self.scanner = folder, scanner
        self.clone, self.upstream = folder / "clone", folder / "upstream.git"
        subprocess.run(["git", "init", "-q", "--bare", "-b", "main", self.upstream], check=True, env=ENVIRONMENT)
        subprocess.run(["git", "init", "-q", "-b", "main", self.clone], check=True, env=ENVIRONMENT)
        self.asked_for_default = 0
        self.commit({"README": "hello\n"})
        self.publish("main")

    def git(self, *arguments, input=b"", at=None):
        done = subprocess.run(
            ["git", "-C", at or self.clone, *arguments], input=input, env=ENVIRONMENT, capture_output=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    def id(self, revision):
        return self.git("rev-parse", revision).decode().strip()

    def commit(self, files, message="change"):
        for name, content in files.items():
            path = self.clone / name
            path.parent.mkdir(parents=True, exist_ok=True)
            if content is None:
                path.unlink()
            else:
                path.write_bytes(content if isinstance(content, bytes) else content.encode())
        self.git("add", "-A")
        self.git("commit", "-q", "--allow-empty", "-m", message)
        return self.id("HEAD")

    def publish(self, *refspecs):
        """Around the broker."""
        self.git("push", "-qf", self.upstream, *refspecs)

    def refs(self):
        listed = self.git("for-each-ref", "--format=%(refname) %(objectname)", at=self.upstream).decode()
        return dict(line.split() for line in listed.splitlines())

    def quarantine(self, wanted, pack=None):
        """`wanted` gives each full ref a revision, or None to delete it."""
        refs = self.refs()
        updates = [Update(ref, refs.get(ref, ZERO), self.id(new) if new else ZERO) for ref, new in wanted.items()]
        if pack is None:
            revisions = [each.new for each in updates if each.new != ZERO] + [f"^{tip}" for tip in refs.values()]
            pack = self.git("pack-objects", "--revs", "--thin", "--stdout", input="\n".join(revisions).encode() + b"\n")
        folder = self.folder / f"quarantine{next(_numbers)}"
        make_repository(folder, borrowing_from=self.upstream)
        quarantine = Quarantine(Git(folder, Job()), updates)
        with quarantine.git.scratch() as file:
            file.write(pack)
            quarantine.take(file, refs)
        return quarantine

    def judge(self, wanted=None, gate=None, grant=WRITE, rules=None, run=lambda *_: Ran(0, ""), staged=None):
        def default_branch():
            self.asked_for_default += 1
            return "refs/heads/main"

        rights = Rights({}, {}, gate, rules or GateRules(), False)
        quarantine = self.quarantine(wanted or {"refs/heads/main": "HEAD"})
        repository = Repository("github.com", "acme", "app")
        return Judge(quarantine, repository, grant, rights, self.scanner, staged or {}, default_branch, run)

    def findings(self, *arguments, **options):
        return [f"{each.action} {each}" for each in self.judge(*arguments, **options).findings()]
