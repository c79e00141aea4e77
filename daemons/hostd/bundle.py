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
from appliance.names import TOKEN_FILE, checked_id
from appliance.paths import RUNTIME_INSIDE
from appliance.wire.hostd import WorkspaceSpec
from daemons.hostd import kernel
from daemons.hostd.programs import ENVIRONMENT

FIRST_UID = 1 << 30
UIDS_PER_WORKSPACE = 1 << 18
TOOLS_INSIDE = "/.appliance"
ETC_FILES = ("resolv.conf", "hosts", "hostname")

_SET_ASIDE_BYTES = 16 << 20
_CA_VARIABLES = (
    "SSL_CERT_FILE",
    "NODE_EXTRA_CA_CERTS",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "PIP_CERT",
    "GIT_SSL_CAINFO",
)


def first_uid(spec: WorkspaceSpec) -> int:
    uid = FIRST_UID + spec.uid_slot * UIDS_PER_WORKSPACE
    if not FIRST_UID <= uid < 2 * FIRST_UID:
        raise Invalid(f"uid range {spec.uid_slot} is outside those kept for workspaces")
    return uid


def image_folder(digest: str) -> Path:
    if not (digest.isascii() and digest.isalnum()):
        raise Invalid(f"{digest!r} is not an image digest")
    return paths.IMAGES / digest


def read_image(digest: str) -> Image:
    try:
        return msgspec.json.decode((image_folder(digest) / "image.json").read_bytes(), type=Image)
    except FileNotFoundError:
        raise Unavailable(f"its image {image_folder(digest)} is missing; restore that folder") from None


def environment(spec: WorkspaceSpec, image: Image) -> dict[str, str]:
    proxy = f"http://{GATEWAY}:{PROXY_PORT}"
    proxies = {"http_proxy": proxy, "https_proxy": proxy, "no_proxy": f"localhost,127.0.0.1,::1,.localhost,{spec.name}"}
    return {
        **image.env,
        **spec.env,
        **proxies,
        **{name.upper(): value for name, value in proxies.items()},
        **dict.fromkeys(_CA_VARIABLES, f"{RUNTIME_INSIDE}/{paths.CA_BUNDLE.name}"),
        "HOME": image.home,
        "USER": image.user,
        "LOGNAME": image.user,
        "SHELL": image.shell,
        "APPLIANCE_WORKSPACE": spec.name,
    }


@contextmanager
def _user_namespace(uid: int) -> Iterator[int]:
    """A namespace with the workspace's mapping, needed for a moment to shift the image's ids."""
    command = ["unshare", "--user", "cat"]
    with subprocess.Popen(command, env=ENVIRONMENT, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as holder:
        assert holder.stdin and holder.stdout
        holder.stdin.write(b".")
        if not holder.stdout.read(1):
            raise Unavailable("the kernel refuses to make a user namespace; check user.max_user_namespaces")
        for name in ("uid_map", "gid_map"):
            Path(f"/proc/{holder.pid}/{name}").write_text(f"0 {uid} {UIDS_PER_WORKSPACE}")
        with kernel.opened(Path(f"/proc/{holder.pid}/ns/user")) as namespace:
            yield namespace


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
            paths.CA_BUNDLE.name: paths.CA_BUNDLE.read_bytes(),
        }
        for name, content in files.items():
            (self.runtime / name).write_bytes(content)
            (self.runtime / name).chmod(0o644)
        self.show(spec.files, instead_of=())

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
        """Lay out a blank volume. The home folder comes last, and marks it as done."""
        if self.home.exists():
            return
        uid = first_uid(spec)
        for name in ("upper", "work"):
            _make_folder(self.volume / name, 0o755, uid, uid)
        draft = self.volume / "home.new"
        source = image_folder(spec.image) / "rootfs" / image.home.lstrip("/")
        shutil.copytree(source, draft, symlinks=True, dirs_exist_ok=True)
        for path in (draft, *draft.rglob("*")):
            os.chown(path, uid + image.uid, uid + image.gid, follow_symlinks=False)
        kernel.sync_filesystem(self.volume)
        draft.rename(self.home)

    def mount_root(self, spec: WorkspaceSpec) -> None:
        with _user_namespace(first_uid(spec)) as users:
            kernel.mount_with_shifted_ids(image_folder(spec.image) / "rootfs", self._lower, users)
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
        for mount_point in (self.root, self._lower, self.volume):
            kernel.unmount(mount_point, kernel.MNT_DETACH)
            if mount_point.exists():
                mount_point.rmdir()
        if self.folder.exists():
            shutil.rmtree(self.folder)
