import hashlib

import pytest

from appliance.install import assets
from appliance.install.pins import Pin

PIN = Pin("a/-/a-1.tgz", hashlib.sha256(b"pinned").hexdigest())


class Mirrors(dict):
    def get(self, url, limit):
        if url not in self:
            raise OSError("it answered 404")
        return self[url]


def test_only_the_pinned_file_is_taken_from_whichever_mirror_has_it():
    web = Mirrors(
        {
            f"https://bad.test/{PIN.path}": (None, b"other"),
            f"https://good.test/{PIN.path}": ("https://files.test/a", b""),
            "https://files.test/a": (None, b"pinned"),
        }
    )
    assert assets.download(PIN, ["https://bad.test", "https://good.test"], web) == b"pinned"
    with pytest.raises(ConnectionError, match=r"bad\.test: its a-1\.tgz is not the pinned file; none\.test: .* 404"):
        assets.download(PIN, ["https://bad.test", "https://none.test"], web)


def test_a_version_appears_whole_or_not_at_all_and_the_one_before_it_stays(tmp_path):
    link = tmp_path / "editor"

    def ensure(version, check=False, fails=False):
        def fill(folder):
            (folder / "version").write_text(version)
            (folder / "version").chmod(0o660)
            if fails:
                raise ConnectionError

        return assets.ensure(link, version, fill, check)

    def kept():
        return sorted(file.read_text() for file in tmp_path.glob(".*/version"))

    assert ensure("1", check=True) and not list(tmp_path.iterdir())
    assert [ensure("1"), ensure("1"), ensure("1", check=True)] == [True, False, False]
    assert (link / "version").stat().st_mode & 0o777 == 0o644
    with pytest.raises(ConnectionError):
        ensure("2", fails=True)
    assert ((link / "version").read_text(), kept()) == ("1", ["1"])
    assert ensure("2") and ensure("3")
    assert ((link / "version").read_text(), kept()) == ("3", ["2", "3"])
