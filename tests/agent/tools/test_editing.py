import codecs

import pytest
from hypothesis import given
from hypothesis import strategies as st

from appliance.agent.tools import diffs, hunks, text
from appliance.agent.tools.base import Conditions
from appliance.errors import ApplianceError, Conflict, Invalid
from tests.agent.sandbox.site import TOOLS, WRITING

ENCODINGS = [
    (b"", "utf-8"),
    (codecs.BOM_UTF8, "utf-8"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
    (b"", "utf-16-le"),
    (b"", "latin-1"),
]
CHANGES = {
    "edit": {"path": "f", "old_string": "café\nb", "new_string": "café\nné\nB"},
    "write": {"path": "f", "content": "café\nné\nB\nc"},
    "patch": {"patch": "--- a/f\n+++ b/f\n@@ -1,3 +1,4 @@\n café\n-b\n+né\n+B\n c\n"},
}


@pytest.mark.parametrize("tool", CHANGES)
def test_a_change_keeps_encoding_line_endings_mode_and_the_missing_newline(site, tool):
    for mark, encoding in ENCODINGS:
        for first, rest in (("\n", "\n"), ("\r\n", "\r\n"), ("\r", "\r"), ("\n", "\r\n"), ("\r\n", "\n")):
            file = site.put("f", mark + f"café{first}b{rest}c".encode(encoding))
            file.chmod(0o751)
            assert site.call("read", path="f").output == "1\tcafé\n2\tb\n3\tc"
            site.call(tool, **CHANGES[tool])
            assert file.read_bytes() == mark + f"café{first}né{rest}B{rest}c".encode(encoding)
            assert file.stat().st_mode & 0o777 == 0o751


@pytest.mark.parametrize(
    ("content", "given", "said"),
    [
        (b"aaa", {"old_string": "aa", "new_string": "b"}, "more than once"),
        (b"a", {"old_string": "b", "new_string": "c"}, "is not in f"),
        (b"a", {"old_string": "", "new_string": "c"}, "empty"),
        (b"a\xe9", {"old_string": "a", "new_string": "\u4e16"}, "cannot hold"),
        (b"a\0\0\0\1", {"old_string": "a", "new_string": "c"}, "not a text file"),
        (b"a", {"old_string": "a"}, "new_string"),
    ],
)
def test_a_bad_edit_says_why_and_changes_nothing(site, content, given, said):
    file = site.put("f", content)
    with pytest.raises(Invalid, match=said):
        site.call("edit", path="f", **given)
    assert file.read_bytes() == content


def test_replace_all_takes_the_new_text_literally(site):
    file = site.put("f", "a.\r\na.\nab")
    site.call("edit", path="f", old_string="a.", new_string="\\1\nx", replace_all=True)
    assert file.read_bytes() == b"\\1\r\nx\r\n\\1\nx\nab"


def test_what_was_shown_is_done_or_nothing_is(site):
    file = site.put("f", "a\n")

    async def work(executor):
        action = await TOOLS["write"].prepare({"path": "f", "content": "b\n"}, executor)
        assert (action.diff, file.read_text()) == ("--- a/f\n+++ b/f\n@@ -1,1 +1,1 @@\n-a\n+b\n", "a\n")
        file.write_text("the user's")
        await action.perform(Conditions(WRITING))

    with pytest.raises(Conflict):
        site.using(work)
    assert file.read_text() == "the user's"


def test_a_patch_from_git_gives_the_tree_that_git_had(site):
    site.sh("""
        git init -q; seq 40 > long; seq 50 90 > tool; chmod +x tool; echo -- - > gone; echo a > 'é "q'; echo a > 'b c'
        printf 'a\\r\\nb\\r\\n' > dos; printf a > end; touch void; git add -A; git commit -qm before
        sed -i '2d; 30s/$/x/' long; mkdir d; git mv tool d/moved; echo 91 >> d/moved; rm gone void; echo b >> 'é "q'
        chmod +x 'b c'; printf 'a\\r\\nc\\r\\n' > dos; echo a > end; echo new > d/new; git add -A; git commit -qm after
        git tag after; git format-patch -q -1 -o ../outside; git checkout -q HEAD~
    """)
    site.call("patch", patch=next(site.outside.iterdir()).read_bytes().decode())
    assert site.sh("git add -A; git diff --cached after") == ""


@pytest.mark.parametrize(
    "second",
    [
        "--- a/b\n+++ b/b\n@@ -1 +1 @@\n-other\n+B\n",
        "--- a/b\n+++ b/b\n@@\n-b\n+B\n",
        "--- /dev/null\n+++ b/b\n@@ -0,0 +1 @@\n+B\n",
        "--- a/b\n+++ /dev/null\n@@ -1 +0,0 @@\n-b\n",
        "--- /dev/null\n+++ b/b/under\n@@ -0,0 +1 @@\n+B\n",
        "--- /dev/null\n+++ b/../out\n@@ -0,0 +1 @@\n+B\n",
        "--- a/link\n+++ /dev/null\n",
        "prose\n+lost line\n",
    ],
)
def test_a_patch_is_all_or_nothing(site, second):
    site.sh("echo a > a; printf 'b\\nb\\n' > b; ln -s b link")
    first = "--- a/a\n+++ b/a\n@@ -7,9 +7,9 @@\n-a\n+A\n\n"
    with pytest.raises(ApplianceError):
        site.call("patch", patch=first + second)
    assert site.sh("ls -A; cat a b") == "a\nb\nlink\na\nb\nb\n"
    assert site.call("patch", patch=first).output == "Changed a"


texts = st.lists(st.sampled_from(["a", "b", "c", "", "-- x", "++ y", "@@", " "]), max_size=25).map("\n".join)


@given(texts, texts)
def test_the_diff_that_is_shown_turns_the_old_text_into_the_new(old, new):
    [part] = diffs.parse(f"--- a/f\n+++ b/f\n{text.difference(text.split(old), text.split(new))}")
    assert hunks.apply(text.Document(old), part.hunks, "f") == new


@given(st.binary(max_size=20) | st.text(max_size=20).map(lambda written: written.encode("utf-16")))
def test_whatever_is_read_as_text_is_written_back_the_same(content):
    document = text.decode(content)
    assert document is None or document.encode(document.text, "f") == content
