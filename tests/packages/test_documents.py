"""Taking versions out of a registry's description of a package."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from appliance.packages.documents import read_document

BOTH = {"npm", "pypi"}
VERSIONS = st.from_regex(r"[0-2]\.(0|9|10)\.0(-rc\.(2|10))?", fullmatch=True)
JSON = st.recursive(
    st.none() | st.integers() | st.text(max_size=5),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["name", "versions", "dist", "files", "time", "dist-tags", "1.0.0"]), inner)
    ),
)


def packument(versions, **tags):
    return json.dumps({"name": "lib", "dist-tags": tags, "versions": {each: {"x": each} for each in versions}}).encode()


@given(st.lists(VERSIONS, min_size=1, unique=True), st.data())
def test_a_packument_keeps_all_else_and_its_tags_lead_to_what_is_left(versions, data):
    gone = data.draw(st.sets(st.sampled_from(versions)))
    left = json.loads(read_document(BOTH, packument(versions, latest=versions[0], next=versions[-1])).without(gone))
    assert left["versions"] == {each: {"x": each} for each in versions if each not in gone}
    assert set(left["dist-tags"].values()) <= left["versions"].keys()
    assert ("latest" in left["dist-tags"]) == bool(left["versions"])


@given(st.lists(st.sampled_from(["\ud83d", "\ude00", "\\", "ud83d", "é"])).map("".join))
def test_half_a_character_does_not_hide_a_packument(text):
    content = json.dumps({"name": "lib", "versions": {"1.0.0": {"description": text}, "2.0.0": {}}}).encode()
    mended = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    left = json.loads(read_document(BOTH, content).without({"2.0.0"}))
    assert left["versions"] == {"1.0.0": {"description": mended}}


def test_a_tag_moves_to_the_newest_older_version_of_its_kind():
    versions = ["1.9.0", "1.10.0", "2.0.0-rc.2", "2.0.0-rc.10", "2.0.0", "3.0.0-rc.1", "3.1.0"]
    document = read_document(BOTH, packument(versions, latest="2.0.0", next="3.0.0-rc.1", old="1.9.0"))
    left = json.loads(document.without({"2.0.0", "3.0.0-rc.1", "1.9.0"}))
    assert left["dist-tags"] == {"latest": "1.10.0", "next": "2.0.0-rc.10"}


def test_an_html_page_loses_only_the_links_that_are_withheld():
    link = f"../f/a-1.0.zip#sha256={'A' * 64}"
    kept = f"<A data-requires-python='>=3' HREF='{link}' data-upload-time=1970-01-02T00:00Z>a</A>"
    gone = '<a href="a-2.0%2Bx.tar.gz?s=1&amp;t=2"\n>a-2.0+x.tar.gz</a>'
    document = read_document(BOTH, f"<html>é{kept}<br>{gone}<a href='..'>up</a>".encode("latin-1"))
    assert document.listing() == {
        "a-1.0.zip": ("../f/a-1.0.zip", f"sha256:{'a' * 64}", 86400),
        "a-2.0+x.tar.gz": ("a-2.0%2Bx.tar.gz?s=1&t=2", None, None),
    }
    assert document.without({"a-2.0+x.tar.gz"}) == f"<html>é{kept}<br><a href='..'>up</a>".encode("latin-1")


def test_a_json_page_loses_a_version_with_its_last_file():
    files = [{"filename": name, "url": name} for name in ("a-1.0.zip", "a-1.0-py3-none-any.whl", "a-2.0.zip")]
    document = read_document(BOTH, json.dumps({"files": files, "versions": ["1.0", "2.0"], "meta": 1}).encode())
    left = json.loads(document.without({"a-1.0.zip", "a-2.0.zip"}))
    assert left == {"files": [files[1]], "versions": ["1.0"], "meta": 1}


@pytest.mark.parametrize("content", [b'{"name": "me", "token": "x"}', b"<a href='/'>token</a>", b"", b'{"a":' * 9999])
def test_other_answers_are_no_documents(content):
    assert read_document(BOTH, content) is None


@given(JSON)
def test_an_odd_document_is_read_or_passed_over(value):
    if document := read_document(BOTH, json.dumps({"name": "a", "versions": {"1.0.0": value}, "time": value}).encode()):
        assert json.loads(document.without(document.listing().keys()))["versions"] == {}
