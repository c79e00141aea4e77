import pytest
from hypothesis import given
from hypothesis import strategies as st

from appliance.config import GIB, Image
from appliance.errors import Invalid
from appliance.images import dockerfile
from appliance.images.context import pack
from appliance.images.description import check_image
from appliance.images.references import parse_reference
from appliance.transfer.archive import read_archive
from daemons.control.images import logs
from daemons.control.images.builder import MOST_AT_ONCE, share_of

LINES = ["FROM a", "from b AS c", "RUN x \\", "# FROM d", "", "COPY a b", "COPY", "ARG A=$A$A", "FROM $A", "\\"]


@given(st.lists(st.sampled_from(LINES)))
def test_stages_hold_the_whole_text(lines):
    text = "\n".join(["FROM first", *lines])
    assert "".join(dockerfile.stages(text, "it")) == text
    assert "first" in dockerfile.bases(text, {}) and dockerfile.sources(text)


def test_only_an_instruction_names_a_base():
    text = "ARG TAG=1\nARG B\nFROM --platform=x a:${TAG} AS s\n"
    text += "RUN python -c '\\\nfrom os import x'\nFROM $B\nCOPY --from=s / /"
    assert len(dockerfile.stages(text, "it")) == 3
    assert dockerfile.bases(f"{text}\nCOPY --from=c / /", {"B": "b"}) == {"a:1", "b", "c"}


@pytest.mark.parametrize(
    ("line", "read"),
    [
        ("RUN --mount=type=cache,target=/x true", []),
        ("COPY --chown=1 ./a/ ../b \\\n  /c", ["a", "b"]),
        ("COPY --from=other /a /b", []),
        ("ADD https://example.com/a /", []),
        *((line, None) for line in ("COPY . /", "COPY *.txt /", "ADD $A /", 'COPY ["a b", "/"]')),
        ("RUN --mount=source=a,target=/a true", None),
    ],
)
def test_the_parts_of_the_context_that_are_read(line, read):
    expected = ["."] if read is None else [".containerignore", ".dockerignore", *read]
    assert dockerfile.sources(f"FROM a\n{line}\n") == expected


@pytest.mark.parametrize(
    "line", ["RUN <<EOF", "RUN cat <<'EOF' >/a", "RUN python3 - <<-EOF", "COPY --chmod=1 <<EOF /a"]
)
def test_a_here_document_is_refused_before_the_build(line):
    with pytest.raises(Invalid, match="here-document"):
        dockerfile.stages(f"FROM a\n{line}\ntext\nEOF\n", "it")
    assert dockerfile.stages("FROM a\nRUN echo $((1<<2)) '<<EOF'\n", "it")


def test_builders_together_cannot_fill_the_pool():
    promised = []
    for _ in range(MOST_AT_ONCE):
        promised.append(share_of(100 * GIB, promised))
    assert promised[0] == 48 * GIB and sum(promised) <= 101 * GIB and sum(promised[:4]) < 95 * GIB


def test_what_dockerignore_names_is_never_sent(tmp_path):
    for name in ("a.env", "src/a.env", "src/b.key", "cache/x", "cache/keep"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "Dockerfile").write_text("FROM a")
    (tmp_path / ".dockerignore").write_text("\ufeff*.env\r\n **/*.key \r\n./cache/\r\n!cache/keep\r\n.*\r\nDockerfile")
    sent = [each.path for each in read_archive(pack(tmp_path, tmp_path / "Dockerfile", print)) if each.kind == "file"]
    assert sorted(sent) == [dockerfile.SENT_AS, "cache/keep", "src/a.env"]


def test_a_reference_names_no_other_transport_or_option():
    digest = "@sha256:" + "a" * 64
    assert parse_reference(f" docker://Host.test:5000/a/b_c:V1{digest} ") == f"Host.test:5000/a/b_c{digest}"
    for text in ("dir:/etc", "--root=/", "https://host.test/a", "a b", "a" * 60 + "!", "Upper", ""):
        with pytest.raises(Invalid, match="not an image's reference"):
            parse_reference(text)


@pytest.mark.parametrize(
    "wrong",
    [
        *({"home": home} for home in ("/", "/etc", "/proc/self/fd/7", "/home/../proc", "home", "/run/x")),
        *({"uid": 1 << 18}, {"gid": -1}, {"groups": [1 << 30]}, {"env": {"A=B": ""}}, {"user": "a\nb"}),
    ],
)
def test_a_builder_is_not_believed(wrong):
    fields = {"user": "app", "uid": 1, "gid": 1, "home": "/home/app", "shell": "/bin/sh"}
    check_image(Image(**fields))
    with pytest.raises(Invalid):
        check_image(Image(**fields | wrong))


def test_a_log_is_inert_and_bounded_and_keeps_its_end(tmp_path):
    log = logs.Log(tmp_path / "log")
    log.write(b"\x1b[31m10%\r\x1b[1m100%\x1b]0;title\x07\r\nhal")
    log.write(b"f\n")
    assert logs.read(tmp_path / "log", 0)[0] == "100%\\x1b]0;title\\x07\nhalf\n"
    for _ in range(100):
        log.write(b"x" * 99 + b"\n" + (b"y" * 99 + b"\n") * 999)
    log.write(b"the cause")
    log.end_output()
    assert log.last_words() == "the cause" and (tmp_path / "log").stat().st_size < 1.2 * logs.LARGEST_LOG
