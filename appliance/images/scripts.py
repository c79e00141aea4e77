"""The shell scripts that set a workspace up. They run in it as its user, and need only what busybox has."""

import shlex

from appliance.images.description import TAR_INSIDE
from appliance.images.devcontainer import Line, Step

DOTFILES = ".dotfiles"
START_LOG = "/run/lock/appliance-start.log"
START_SECONDS = 10
MARK = "--appliance-environment--"

# Takes the repository's folder.
FIND_CONFIG = """
cd "./$1" || exit 0
for file in .devcontainer/devcontainer.json .devcontainer.json; do
    [ ! -f "$file" ] || { printf '%s\\0' "$file"; exit 0; }
done
for file in .devcontainer/*/devcontainer.json; do
    [ ! -f "$file" ] || printf '%s\\0' "$file"
done
"""

# Takes a folder, and a file from there.
READ = """
cd "./$1" && [ -f "$2" ] || { echo "there is no file $2" >&2; exit 66; }
exec cat <"$2"
"""

# Takes the context's folder, and the parts of it that are read. The same files give the same bytes in any clone.
PACK = f"""
cd "./$1" || {{ echo "there is no folder $1" >&2; exit 66; }}
shift
for part; do
    shift
    [ -e "./$part" ] || continue
    [ "$(readlink -f "./$part")" = "$(pwd -P)/$part" ] || {{ set -- .; break; }}
    set -- "$@" "./$part"
done
exec {TAR_INSIDE} --create --file - --format gnu --sort name --mtime @0 --owner 0 --group 0 \\
    --numeric-owner --hard-dereference --exclude .git --files-from /dev/null "$@"
"""

# The next image brings its own. Whatever the member has changed or made meanwhile stays.
DROP_SKELETON = """
for file in .bash_logout .bashrc .npmrc .profile .yarnrc.yml; do
    [ $file -nt /etc/hostname ] || rm -f $file
done
"""

# Takes the repository's address.
CLONE_DOTFILES = f'[ -d {DOTFILES}/.git ] || GIT_TERMINAL_PROMPT=0 git clone --quiet "$1" {DOTFILES}'

# Takes the member's own command, if they have one. The names are those that other dev container tools look for.
# The links are relative, since the next image may have its home folder elsewhere.
INSTALL_DOTFILES = f"""
cd {DOTFILES} || exit
[ -z "$1" ] || exec /bin/sh -c "$1"
for script in install.sh install bootstrap.sh bootstrap script/bootstrap setup.sh setup script/setup; do
    [ ! -f $script ] || {{ echo "Running $script"; [ -x $script ] || chmod +x $script; exec ./$script; }}
done
for file in .[!.]*; do
    case $file in .git | .github | .gitignore | .gitmodules | .gitattributes | '.[!.]*') continue ;; esac
    if [ -d "$file" ] && [ -d "$HOME/$file" ] && [ ! -L "$HOME/$file" ]; then
        cp -RPf "$file/." "$HOME/$file" && echo "Copied $file"
    else
        ln -sfn "{DOTFILES}/$file" "$HOME/$file" && echo "Linked $file"
    fi || exit
done
"""

_EDITOR_DATA = '"$HOME/.local/share/code-server"'
WRITE_SETTINGS = f"mkdir -p {_EDITOR_DATA}/Machine && cat >{_EDITOR_DATA}/Machine/settings.json"

# Takes the repository's folder, and the extensions.
INSTALL_EXTENSIONS = f"""
cd "./$1" && shift
editor=/.appliance/editor failed=0
$editor/bin/node --version >/dev/null 2>&1 || {{ echo "VS Code is missing, or cannot run in this image"; exit 1; }}
for extension; do
    $editor/bin/node $editor/share/code-server/out/node/entry.js --config=/dev/null --user-data-dir={_EDITOR_DATA} \\
        "--install-extension=$extension" || failed=1
done
exit $failed
"""


def probe(shell: str, kind: str) -> list[str]:
    """Prints the variables that the user's shell ends up with, since tools like nvm set theirs there."""
    flags = {"loginShell": "-lc", "interactiveShell": "-ic"}.get(kind, "-lic")
    return [shell, flags, f"printf %s {MARK}; cat /proc/self/environ; printf %s {MARK}"]


def probed(output: bytes) -> dict[str, str]:
    _, listing, *_ = [*output.decode(errors="replace").split(MARK), ""]
    pairs = (each.partition("=") for each in listing.split("\0"))
    return {name: value for name, given, value in pairs if name and given and name not in ("PWD", "SHLVL", "_")}


def _line(line: Line) -> str:
    """A string goes through a shell, and a list through none."""
    return f"(exec {shlex.join(['/bin/sh', '-c', line] if isinstance(line, str) else line)})"


def lifecycle(step: Step, folder: str) -> str:
    """One lifecycle command. An object's commands run side by side, and all must succeed."""
    enter = f"cd {shlex.quote(folder)} || exit\n"
    if not isinstance(step, dict):
        return enter + (_line(step) if step else "true")
    lines = {name: line for name, line in step.items() if line}
    started = [f"{_line(line)} & child{n}=$!" for n, line in enumerate(lines.values())]
    awaited = [
        f"wait $child{n} || {{ status=$?; printf '%s failed\\n' {shlex.quote(name)}; }}" for n, name in enumerate(lines)
    ]
    return enter + "\n".join(["status=0", *started, *awaited, "exit $status"])


def on_start(steps: list[tuple[str, Step]], folder: str) -> str:
    """These often start a server. So they write to a file, and are waited for only a short while."""
    chain = " && ".join(f"echo Running {key} && (\n{lifecycle(step, folder)}\n)" for key, step in steps)
    return f"""
log={START_LOG}
rm -f $log.status
({chain}; echo $? >$log.status) >$log 2>&1 </dev/null &
tenths=0
while [ ! -s $log.status ] && [ $((tenths += 1)) -le {START_SECONDS * 10} ]; do sleep 0.1; done
cat $log
[ ! -s $log.status ] || exit "$(cat $log.status)"
echo "It is still running, and its output goes on in $log"
"""
