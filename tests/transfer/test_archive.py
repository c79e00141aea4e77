import io
import tarfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from appliance.errors import ApplianceError, Conflict, Invalid
from appliance.transfer.archive import END, Entry, problem_entry, read_archive, write_entry

parts = st.text(st.characters(codec="utf-8", exclude_characters="/\0"), min_size=1, max_size=120)
paths = st.lists(parts.filter(lambda part: part not in (".", "..")), min_size=1, max_size=4).map("/".join)
folders = st.dictionaries(paths, st.binary(max_size=1500), max_size=5)


def packed(files):
    entries = (Entry(path, "file", size=len(content), content=[content]) for path, content in files.items())
    return b"".join(piece for entry in entries for piece in write_entry(entry)) + END


def unpacked(data, step=4096):
    pieces = (data[start : start + step] for start in range(0, len(data), step))
    return {entry.path: b"".join(entry.content) for entry in read_archive(pieces)}


@given(folders, st.integers(1, 2000))
def test_what_is_written_is_read_back_in_pieces_of_any_size_and_by_tarfile(files, step):
    assert unpacked(packed(files), step) == files
    with tarfile.open(fileobj=io.BytesIO(packed(files)), encoding="utf-8") as archive:
        assert {member.name: archive.extractfile(member).read() for member in archive} == files


@given(folders, st.data())
def test_an_archive_that_is_cut_anywhere_is_refused(files, data):
    whole = packed(files)
    with pytest.raises(Invalid):
        unpacked(whole[: data.draw(st.integers(0, len(whole) - 513))])


@given(st.integers(0, 3000), st.binary(min_size=1, max_size=12))
def test_damage_gives_our_own_error_or_safe_names(place, noise):
    whole = packed({"a/" + "b" * 200: b"x" * 600, "c": b""})
    try:
        found = unpacked(whole[:place] + noise + whole[place + len(noise) :])
    except ApplianceError:
        return
    assert not any(part in ("", ".", "..") for path in found for part in path.split("/"))


@pytest.mark.parametrize(
    "name", ["../x", "a/../../x", "/etc/passwd", "a/..", "x" * 5000, "y" * 1_000_000], ids=range(6)
)
def test_a_name_outside_the_folder_or_without_end_is_refused(name):
    with pytest.raises(Invalid):
        unpacked(packed({name: b""}))


def test_the_writers_problem_reaches_the_reader():
    with pytest.raises(Conflict, match="disk on fire"):
        unpacked(packed({"a": b"1"}).removesuffix(END) + problem_entry("disk on fire"))


def test_a_size_that_no_file_has_is_refused():
    member = tarfile.TarInfo("vast")
    member.pax_headers = {"size": "9" * 40}
    with pytest.raises(Invalid, match="damaged"):
        next(read_archive([member.tobuf(tarfile.PAX_FORMAT)]))
