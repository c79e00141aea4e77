"""What the API reads and writes in a repository, done with git in Gitea's bare copy."""

import os
import subprocess
import tempfile

from tests.lab.outside.services.github.exchange import Refusal

DEFAULT_BRANCH = "main"
IDENTITY = {
    **{f"GIT_{role}_NAME": "Upstream" for role in ("AUTHOR", "COMMITTER")},
    **{f"GIT_{role}_EMAIL": "upstream@lab.test" for role in ("AUTHOR", "COMMITTER")},
}
NO_OBJECT = "0" * 40


class Bare:
    def __init__(self, hub, repository):
        self.environment = {"PATH": os.defpath, "GIT_DIR": str(hub.gitea.path_of(repository.full_name)), **IDENTITY}

    def read(self, *arguments, given=b"", **environment):
        done = subprocess.run(["git", *arguments], input=given, capture_output=True, env=self.environment | environment)
        if done.returncode:
            raise Refusal(422, (done.stderr or done.stdout).decode().strip())
        return done.stdout

    def text(self, *arguments, **options):
        return self.read(*arguments, **options).decode().strip()

    def resolve(self, name):
        """The object's id, or None."""
        try:
            return self.text("rev-parse", "--verify", "--quiet", "--end-of-options", name)
        except Refusal:
            return None

    def tip(self, branch):
        return self.resolve(f"refs/heads/{branch}")

    def create_ref(self, ref, oid):
        if self.resolve(ref):
            raise Refusal(422, "Reference already exists")
        self.text("update-ref", "--", ref, oid, NO_OBJECT)

    def commit(self, branch, tree, message, parents):
        options = [word for parent in parents for word in ("-p", parent)]
        oid = self.text("commit-tree", *options, tree, given=message.encode())
        self.text("update-ref", f"refs/heads/{branch}", oid, parents[0])
        return oid

    def commit_files(self, branch, message, contents):
        if not (parent := self.tip(branch)):
            raise Refusal(404, f"Branch {branch} not found")
        with tempfile.TemporaryDirectory(dir="/run") as folder:
            index = {"GIT_INDEX_FILE": f"{folder}/index"}
            self.text("read-tree", parent, **index)
            for path, content in contents.items():
                blob = self.text("hash-object", "-w", "--stdin", given=content)
                self.text("update-index", "--add", "--cacheinfo", "100644", blob, path, **index)
            return self.commit(branch, self.text("write-tree", **index), message, [parent])
