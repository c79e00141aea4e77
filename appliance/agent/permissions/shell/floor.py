"""The built-in floor: commands that publish, that destroy work, and that would wreck the computer."""

import re
from fnmatch import fnmatchcase
from pathlib import PurePath

from msgspec import Struct

from appliance.agent.permissions.shell import files
from appliance.agent.permissions.shell.matching import Fit, fit
from appliance.agent.permissions.shell.script import UNKNOWN, Part, Script, Word

_COMMANDS = {
    "publish": """git push, git send-email, git lfs push, gh release create, gh release upload, gh pr create,
        gh pr merge, gh repo create, gh gist create, npm publish, pnpm publish, yarn publish, bun publish,
        cargo publish, twine upload, uv publish, poetry publish, hatch publish, flit publish, gem push, docker push,
        docker image push, docker buildx build --push, podman push, helm push, mvn deploy, gradle publish,
        gradlew publish, dotnet nuget push, terraform apply, kubectl apply""",
    "destructive": """rm -r, rm -R, rm --recursive, shred, find -delete, rsync --delete, git reset --hard, git clean -f,
        git clean --force, git checkout -f, git checkout ., git restore ., git branch -D, git stash clear,
        git stash drop, git push -f, git push --force, git push --delete, git filter-branch, git reflog expire,
        gh repo delete, npm unpublish, docker system prune, docker volume rm, docker volume prune, terraform destroy,
        kubectl delete, dropdb""",
}
_KINDS = [(kind, command.split()) for kind, commands in _COMMANDS.items() for command in commands.split(",")]
_SYSTEM = """bin boot dev etc home lib lib64 opt proc root sbin srv sys usr var usr/bin usr/lib usr/local var/lib users
    system library applications home/~ home/~/.ssh"""
_VITAL = ["/", *(f"/{name}" for name in _SYSTEM.split())]
_DISK = re.compile(r"/dev/(?:[shv]d[a-z]|xvd|nvme|mmcblk|r?disk|mapper/|md\d|dm-|k?mem$)")
_FORMATTERS = ("mkfs", "mke2fs", "mkswap", "wipefs", "blkdiscard", "sgdisk", "sfdisk")
_FILTERS = {"-name", "-iname", "-path", "-ipath", "-regex", "-empty", "-mtime", "-newer"}


class Assessment(Struct):
    kinds: set[str] = set()
    possible: set[str] = set()
    """The kinds that it may turn out to be."""
    catastrophe: str = ""
    suspected: str = ""


def _is_vital(path: str, root: str) -> bool:
    """A folder of the system, a home, a folder above the workspace, or all that is in one."""
    if path.startswith(root + "/") and not _is_vital(root, UNKNOWN):
        return False
    path = re.sub(r"(?:/\.?\*+)+$", "", path[:4096]) or "/"
    if re.fullmatch(r"/(?:home|users)/[^/]+", path.casefold()) or root.startswith(path + "/"):
        return True
    return any(name.count("/") == path.count("/") and fnmatchcase(name, path.casefold()) for name in _VITAL)


def _swept(part: Part, deletes: bool) -> list[Word]:
    """The folders that it removes or changes, with all that is in them."""
    program = part.program
    if program == "find":
        sweeps = "-delete" in part.arguments or (deletes and bool({"-exec", "-execdir"} & set(part.arguments)))
        return part.operands[:1] if sweeps and not _FILTERS & set(part.arguments) else []
    if program in ("rm", "chmod", "chown", "chgrp"):
        flags = ("-r", "-R", "--recursive") if program == "rm" else ("-R", "--recursive")
        return part.operands if any(fit(part, (program, flag)) for flag in flags) else []
    if program == "rsync" and any(text.startswith("--delete") for text in part.arguments):
        return part.operands[-1:]
    return part.operands[:-1] if program == "mv" else []


def _wrecks(part: Part) -> str:
    program, arguments = part.program, part.arguments
    if program.startswith(_FORMATTERS) and any(map(_DISK.match, arguments)):
        return "erase a disk"
    stops = {"shutdown", "reboot", "halt", "poweroff"}
    if program in stops or (program == "systemctl" and stops & set(arguments)):
        return "stop the computer"
    return "end every process" if program == "kill" and "-1" in arguments[1:] else ""


def assess(script: Script, root: str) -> Assessment:
    found, parts = Assessment(), script.everything
    for kind, words in _KINDS:
        best = max((fit(part, words) for part in parts if part.program == words[0]), default=Fit.NO)
        if best is Fit.YES:
            found.kinds.add(kind)
        elif best or script.doubts:
            found.possible.add(kind)
    root = PurePath(root).as_posix()
    harms = [*map(_wrecks, parts), "start processes without end" * script.multiplies]
    harms += ["erase a disk" for word in files.named(script)[1] if _DISK.match(files.absolute(word.text, root))]
    deletes, unknown = any(part.program == "rm" for part in parts), False
    for part, places in files.wandering(script, root):
        for word in _swept(part, deletes):
            # An unset variable is empty, which is how `rm -r "$BUILD"/*` comes to remove everything.
            unknown |= not (text := word.text.replace(UNKNOWN, ""))
            paths = [files.absolute(text, place) for place in places if text]
            if any(_is_vital(path, root) for path in paths) and not (part.program == "mv" and "*" in text):
                if UNKNOWN not in word.text:
                    harms.append("remove or change a folder of the system, a home, or one above the workspace")
                elif part.program == "mv" or (word.anchored and word.text.startswith(UNKNOWN)):
                    unknown = True
                else:
                    found.suspected = (
                        "remove or change a folder of the system, if a variable is empty (`${NAME:?}` never is)"
                    )
            elif part.program == "rm" and root in paths and UNKNOWN not in word.text:
                harms.append("remove the whole workspace")
    if unknown:
        givers = [word for part in parts if part.program in ("echo", "printf", "set", "ls") for word in part.operands]
        givers += [
            word
            for part in parts
            if part.program == "find" and not _FILTERS & set(part.arguments)
            for word in part.operands[:1]
        ]
        texts = [text for word in script.values + givers for text in word.text.split()]
        if any(text.startswith(("/", "~")) and _is_vital(files.absolute(text, root), root) for text in texts):
            found.suspected = "remove or change a folder of the system, or a home"
    found.catastrophe = next(filter(None, harms), "")
    return found
