"""A workspace's folder under /run: its mounted volume, its root filesystem, and the files that it is shown."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec

from appliance import paths
from appliance.addresses import GATEWAY, HELP_HOST, PROXY_PORT
from appliance.config import Image
from appliance.errors import Invalid, Unavailable
from appliance.files import write_atomically
from appliance.images.description import CA_VARIABLES, IDS
from appliance.names import TOKEN_FILE, checked_id
from appliance.paths import RUNTIME_INSIDE
from appliance.wire.hostd import WorkspaceSpec
from daemons.hostd import kernel
from daemons.hostd.images import read_image as read_image
from daemons.hostd.images import root_of
from daemons.hostd.programs import ENVIRONMENT, run

FIRST_UID = 1 << 30
UIDS_PER_WORKSPACE = IDS
TOOLS_INSIDE = "/.appliance"
ETC_FILES = ("resolv.conf", "hosts", "hostname")
REGISTRY_CA_FILE = "packages-ca.crt"

_SET_ASIDE_BYTES = 16 << 20


def first_uid(spec: WorkspaceSpec) -> int:
    return first_uid_of(spec.uid_slot)


def first_uid_of(slot: int) -> int:
    uid = FIRST_UID + slot * UIDS_PER_WORKSPACE
    if not FIRST_UID <= uid < 2 * FIRST_UID:
        raise Invalid(f"uid range {slot} is outside those kept for workspaces")
    return uid


def environment(spec: WorkspaceSpec, image: Image) -> dict[str, str]:
    proxy = f"http://{GATEWAY}:{PROXY_PORT}"
    proxies = {"http_proxy": proxy, "https_proxy": proxy, "no_proxy": f"localhost,127.0.0.1,::1,.localhost,{spec.name}"}
    return {
        **image.env,
        **spec.env,
        **proxies,
        **{name.upper(): value for name, value in proxies.items()},
        **dict.fromkeys(CA_VARIABLES, f"{RUNTIME_INSIDE}/{paths.CA_BUNDLE.name}"),
        "HOME": image.home,
        "USER": image.user,
        "LOGNAME": image.user,
        "SHELL": image.shell,
        "APPLIANCE_WORKSPACE": spec.name,
        # For a login shell to put back, once /etc/profile has reset it.
        "APPLIANCE_PATH": spec.env.get("PATH", image.env.get("PATH", "")),
    }


@contextmanager
def _user_namespace(stored_uid: int, uid: int) -> Iterator[int]:
    """A namespace with the workspace's mapping, needed for a moment to shift the image's ids."""
    command = ["unshare", "--user", "cat"]
    with subprocess.Popen(command, env=ENVIRONMENT, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as holder:
        assert holder.stdin and holder.stdout
        holder.stdin.write(b".")
        if not holder.stdout.read(1):
            raise Unavailable("the kernel refuses to make a user namespace; check user.max_user_namespaces")
        for name in ("uid_map", "gid_map"):
            Path(f"/proc/{holder.pid}/{name}").write_text(f"{stored_uid} {uid} {UIDS_PER_WORKSPACE}")
        with kernel.opened(Path(f"/proc/{holder.pid}/ns/user")) as namespace:
            yield namespace


def _mount_image(digest: str, target: Path, uid: int) -> None:
    image = read_image(digest)
    target.mkdir(exist_ok=True)
    with _user_namespace(image.first_uid, uid) as users:
        kernel.mount_with_shifted_ids(root_of(digest, image), target, users)


def _make_folder(path: Path, mode: int, uid: int = 0, gid: int = 0) -> None:
    path.mkdir(exist_ok=True)
    os.chown(path, uid, gid)
    path.chmod(mode)


class Bundle:
    def __init__(self, workspace_id: str) -> None:
        self.folder = paths.WORKSPACES / checked_id(workspace_id)
        self.volume = self.folder / "volume"
        self.home = self.volume / "home"
        self.root = self.folder / "root"
        self.runtime = self.folder / "runtime"
        self.spec_file = self.folder / "spec.json"
        self.init_file = self.folder / "init.json"
        self.lent = self.folder / "lent"
        self._lower = self.folder / "image"

    def make(self, spec: WorkspaceSpec) -> None:
        # The workspace's root passes through here to reach its mounts. No user of the host can.
        _make_folder(self.folder, 0o710, gid=first_uid(spec))
        self.save_spec(spec)
        for folder in (self.volume, self.root, self.runtime, self._lower):
            _make_folder(folder, 0o755)
        files = {
            "resolv.conf": f"nameserver {GATEWAY}\noptions edns0\n".encode(),
            "hosts": f"127.0.0.1 localhost\n::1 localhost\n127.0.1.1 {spec.name}\n{GATEWAY} {HELP_HOST}\n".encode(),
            "hostname": f"{spec.name}\n".encode(),
        }
        for name, content in files.items():
            (self.runtime / name).write_bytes(content)
            (self.runtime / name).chmod(0o644)
        self.show(spec.files, instead_of=())

    def trust(self, registry_ca: str) -> None:
        """The host's roots and the organisation's CA, whatever its settings are: changing one needs no restart."""
        files = {paths.CA_BUNDLE.name: f"{paths.CA_BUNDLE.read_text()}\n{registry_ca}", REGISTRY_CA_FILE: registry_ca}
        self.show(files, instead_of=())

    def show(self, files: Mapping[str, str], instead_of: Iterable[str]) -> None:
        """Put files in the runtime folder, which the workspace can read and not change."""
        for name in {*files, *instead_of}:
            if not re.fullmatch(r"\w[\w.:-]*", name) or name in ETC_FILES:
                raise Invalid(f"{name!r} cannot be the name of a workspace's runtime file")
            if name in files:
                write_atomically(self.runtime / name, files[name].encode(), 0o644)
            else:
                (self.runtime / name).unlink(missing_ok=True)

    def show_tokens(self, tokens: Mapping[str, str]) -> None:
        if not all(name.startswith(TOKEN_FILE) for name in tokens):
            raise Invalid(f"the name of a token's file starts with {TOKEN_FILE}")
        self.show(tokens, instead_of=[path.name for path in self.runtime.glob(f"{TOKEN_FILE}*")])

    def save_spec(self, spec: WorkspaceSpec) -> None:
        draft = self.spec_file.with_suffix(".new")
        draft.write_bytes(msgspec.json.encode(spec))
        draft.replace(self.spec_file)

    def saved_spec(self) -> WorkspaceSpec | None:
        return msgspec.json.decode(self.spec_file.read_bytes(), type=WorkspaceSpec) if self.spec_file.exists() else None

    def furnish_volume(self, spec: WorkspaceSpec, image: Image) -> None:
        """Fit the volume to its image. If that has changed, only the home folder stays. Each step can be repeated."""
        uid, mark = first_uid(spec), self.volume / "fitted"
        _mount_image(spec.image, self._lower, uid)
        before = mark.read_text().split() if mark.exists() else None
        if before and before[0] == spec.image:
            return
        if before:
            run("rm", "-rf", self.volume / "upper", self.volume / "work")
            if before[1:] != [str(image.uid), str(image.gid)]:
                owner = f"+{uid + image.uid}:+{uid + image.gid}"
                run("chown", "-hR", f"--from=+{uid + int(before[1])}", owner, self.home)
        for name in ("upper", "work"):
            _make_folder(self.volume / name, 0o755, uid, uid)
        _make_folder(self.home, 0o755, uid + image.uid, uid + image.gid)
        self._fill_home(uid, image, first=not before)
        kernel.sync_filesystem(self.volume)
        write_atomically(mark, f"{spec.image} {image.uid} {image.gid}".encode())

    def _fill_home(self, uid: int, image: Image, first: bool) -> None:
        """As the workspace's user, who can reach nothing of the host's. What they have there already wins."""
        user = [f"--reuid={uid + image.uid}", f"--regid={uid + image.gid}", f"--groups={uid}"]
        copy = ["cp", "-RPT", "--preserve=mode,timestamps,links", *([] if first else ["--no-clobber"])]
        try:
            run("setpriv", *user, *copy, self._lower / image.home.lstrip("/"), self.home)
        except Unavailable as error:
            # A name that the user has given to something else is no failure.
            if first or re.search("No space left|did not finish", str(error)):
                raise Unavailable(f"the image's home folder cannot be copied: {error}") from error

    def mount_root(self, spec: WorkspaceSpec) -> None:
        for digest in spec.lent:
            _make_folder(self.lent, 0o755)
            _mount_image(digest, self.lent / digest, first_uid(spec))
        # overlayfs turns read-only if it cannot make its work folder, and then a full disk could never be emptied.
        set_aside = self.volume / "set-aside"
        set_aside.write_bytes(b"")
        layers = f"lowerdir={self._lower},upperdir={self.volume}/upper,workdir={self.volume}/work"
        kernel.mount(
            "overlay", self.root, "overlay", kernel.MS_NODEV, f"{layers},redirect_dir=on,index=off,metacopy=off"
        )
        if os.statvfs(self.root).f_flag & os.ST_RDONLY:
            raise Unavailable("its volume is too full to mount; raise workspaces.disk in the inventory")
        size = min(_SET_ASIDE_BYTES, shutil.disk_usage(self.volume).free - _SET_ASIDE_BYTES // 16)
        with kernel.opened(set_aside, os.O_WRONLY) as file, suppress(OSError):
            os.posix_fallocate(file, 0, size)

    def remove(self) -> None:
        # A detached mount is written out only when its last user leaves. A damaged one cannot be synced at all.
        with suppress(OSError):
            if self.volume.is_mount():
                kernel.sync_filesystem(self.volume)
        # Each mount point goes by rmdir, so that nothing below can ever delete files through a mount.
        for mount_point in (self.root, self._lower, *self.lent.glob("*"), self.volume):
            kernel.unmount(mount_point, kernel.MNT_DETACH)
            if mount_point.exists():
                mount_point.rmdir()
        if self.folder.exists():
            shutil.rmtree(self.folder)
