import shutil

import pytest

from appliance.config import Image
from appliance.errors import Invalid
from appliance.images.description import MOUNT_POINTS
from daemons.hostd.images import _check_layout

IMAGE = Image(user="app", uid=1, gid=1, home="/home/app", shell="/bin/sh")


@pytest.mark.parametrize("linked", ["/", "/home", "/etc", IMAGE.home, *MOUNT_POINTS])
def test_no_path_that_the_host_uses_may_be_a_link(tmp_path, linked):
    """A builder that has been taken over can skip the program that mends these."""
    root, elsewhere = tmp_path / "root", tmp_path / "elsewhere"
    for point in (IMAGE.home, *MOUNT_POINTS):
        path = root / point[1:]
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch() if point.startswith("/etc/") else path.mkdir()
    _check_layout(root, IMAGE)
    shutil.move(root / linked[1:], elsewhere)
    (root / linked[1:]).symlink_to(elsewhere)
    with pytest.raises(Invalid, match=f"^{linked} is missing from the image, or is a link"):
        _check_layout(root, IMAGE)
