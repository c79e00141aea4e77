import os
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from hypothesis import given
from hypothesis import strategies as st

from appliance.errors import ApplianceError, Conflict, Invalid
from appliance.transfer.archive import Entry
from appliance.transfer.unpacking import check_name, write_file, write_folder

paths = st.lists(st.sampled_from(["a", "b", "door"]), min_size=1, max_size=3).map("/".join)
targets = st.lists(st.sampled_from(["..", ".", "a", "b", "outside", ""]), min_size=1, max_size=4).map("/".join)
kinds = st.sampled_from(["file", "folder", "link"])
entries = st.builds(lambda path, kind, target: Entry(path, kind, target=target, content=[b"x"]), paths, kinds, targets)


@given(st.lists(st.lists(entries, max_size=4), min_size=1, max_size=2))
def test_no_run_of_downloads_writes_or_points_outside_the_destination(downloads):
    with TemporaryDirectory() as name:
        root = Path(name).resolve()
        outside, destination = root / "outside", root / "destination"
        outside.mkdir()
        destination.mkdir()
        (outside / "a").write_text("mine")
        (destination / "door").symlink_to(outside)
        for download in downloads:
            with suppress(ApplianceError, OSError):
                write_folder(destination, download, 0o755, lambda _: None)
        assert sorted(root.iterdir()) == [destination, outside]
        assert [(path.name, path.read_text()) for path in outside.iterdir()] == [("a", "mine")]
        for path in destination.rglob("*"):
            assert not path.name.startswith(".appliance")
            assert path == destination / "door" or Path(os.path.realpath(path)).is_relative_to(destination)


def test_a_link_inside_the_folder_is_kept(tmp_path):
    download = [Entry("bin/run", "link", target="../lib/run"), Entry("lib/run", "file", 0o755, content=[b"1"])]
    write_folder(tmp_path / "new", download, 0o755, pytest.fail)
    assert (tmp_path / "new/bin/run").read_bytes() == b"1"


def test_a_clash_changes_nothing(tmp_path):
    (tmp_path / "a").write_text("mine")
    (tmp_path / "z").mkdir()
    with pytest.raises(Conflict, match="nothing was changed"):
        write_folder(tmp_path, [Entry(name, "file", content=[b"theirs"]) for name in "az"], 0o755, pytest.fail)
    assert (tmp_path / "a").read_text() == "mine"


def test_a_file_is_replaced_whole_or_not_at_all(tmp_path):
    def cut():
        yield b"half"
        raise KeyboardInterrupt

    file = tmp_path / "file"
    write_file(file, [b"good"], 0o600)
    with pytest.raises(KeyboardInterrupt):
        write_file(file, cut(), 0o644)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["good"]
    write_file(file, [b"better"], 0o644)
    assert (file.read_text(), file.stat().st_mode & 0o777) == ("better", 0o600)


def test_a_stream_that_leads_to_a_file_is_added_to(tmp_path):
    (tmp_path / "log").write_text("before ")
    with (tmp_path / "log").open("a") as log:
        write_file(Path(f"/dev/fd/{log.fileno()}"), [b"after"], 0o644)
    assert (tmp_path / "log").read_text() == "before after"


@pytest.mark.parametrize("name", ["..\\x", "C:x", "a:stream", "a/NUL", "con.txt", "com1/x", "a./b", "a ", ".. /x"])
def test_windows_is_given_no_name_that_it_would_read_otherwise(name):
    with pytest.raises(Invalid):
        check_name(name, windows=True)
    assert check_name(name, windows=False) == name
    assert check_name("console/.null.txt", windows=True)
