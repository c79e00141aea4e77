"""What the host accepts of an image that a builder describes. The builder is not trusted."""

import re
from collections.abc import Mapping
from pathlib import PurePosixPath

from appliance.config import Image
from appliance.errors import Invalid
from appliance.paths import SSH_TOOLS_INSIDE

DEFAULT = "default"
"""The name of the image that the installer builds."""
ROOT_IN_HOME = "rootfs"
"""Where in its home folder a builder leaves the image's files."""
LENT_INSIDE = "/run/images"
TAR_INSIDE = f"{SSH_TOOLS_INSIDE}/tar"
IDS = 1 << 18
"""How many uids and gids a workspace has."""
MOUNT_POINTS = ("/proc", "/sys", "/dev", "/run", "/.appliance", "/etc/hosts", "/etc/hostname", "/etc/resolv.conf")
CA_VARIABLES = (
    "SSL_CERT_FILE",
    "NODE_EXTRA_CA_CERTS",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "PIP_CERT",
    "GIT_SSL_CAINFO",
)
LARGEST_ENVIRONMENT = 64 << 10
_PLAIN_PATH = re.compile(r"(/(?!\.\.?(/|$))[^/\0\n]{1,255}){1,16}")


def check_environment(env: Mapping[str, str]) -> None:
    for name, value in env.items():
        if not name or "=" in name or "\0" in name + value:
            raise Invalid(f"{name[:80]!r} cannot be a variable: a name holds no `=`, and a value no NUL")
    if sum(len(f"{name}={value}".encode()) for name, value in env.items()) > LARGEST_ENVIRONMENT:
        raise Invalid(f"the variables add up to over {LARGEST_ENVIRONMENT >> 10} KiB")


def check_image(image: Image) -> None:
    if not re.fullmatch(r"[^\s:\0]{1,64}", image.user):
        raise Invalid(f"{image.user[:80]!r} cannot be the name of the image's user")
    if len(image.groups) > 256 or not all(0 <= number < IDS for number in (image.uid, image.gid, *image.groups)):
        raise Invalid(f"the image's user needs ids below {IDS}, and at most 256 groups; choose another with --user")
    for path in (image.home, image.shell):
        if not _PLAIN_PATH.fullmatch(path):
            raise Invalid(f"{path[:80]!r} cannot be the home folder or shell of the image's user")
    home = PurePosixPath(image.home)
    if any(home.is_relative_to(point) or PurePosixPath(point).is_relative_to(home) for point in MOUNT_POINTS):
        raise Invalid(f"{image.home[:80]} cannot be a home folder; choose another user with --user")
    check_environment(image.env)
