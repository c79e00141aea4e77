import shlex
import string

import pytest
from hypothesis import given
from hypothesis import strategies as st

from daemons.attach.command_lines import LONGEST, LONGEST_RECORDED, kind_of, masked, problem_with, with_our_scp


@pytest.mark.parametrize(
    ("line", "kind"),
    [
        ("scp -t .", "scp"),
        ("scp -v -r -p -d -f -- a b", "scp"),
        ("cd /tmp&&/usr/bin/s'c'p -prf x", "scp"),
        ('sh -c "scp -qt /tmp"', "scp"),
        ("sudo /usr/lib/openssh/sftp-server -e", "sftp"),
        ("rsync --server --sender -vlogDtpre.iLsfxCIvu . a", "rsync"),
        ("rsync -a here there", "exec"),
        ("scp a elsewhere:b", "exec"),
        ("tar -tf scp.tar", "exec"),
        ("", "exec"),
    ],
)
def test_the_far_end_of_a_transfer_is_told_from_other_commands(line, kind):
    assert kind_of(line) == kind


def test_only_scps_own_server_is_replaced():
    assert with_our_scp("scp -t .") == "/.appliance/ssh/scp -t ."
    assert with_our_scp("scp a elsewhere:b") == "scp a elsewhere:b"


@pytest.mark.parametrize("line", ["a\0b", "caf\udce9", "é" * LONGEST])
def test_a_command_that_cannot_be_passed_on_is_named(line):
    assert "UTF-8 text" in problem_with(line)
    assert problem_with("echo café") is None


@pytest.mark.parametrize(
    "line",
    [
        "make -j4 test && git status",
        "echo hello; ls -la /home/dev/project/src/components >&2",
        "mkdir -p build",
        "scp -t -- 'my files'",
        "curl https://example.com/a/b",
        "curl http://localhost:4873/@types/ms",
        "rsync --server -logDtpre.iLsfxCIvu . doc",
    ],
)
def test_an_ordinary_command_is_recorded_whole(line):
    assert masked(line) == line


PLACES = [
    "DB={} ./migrate",
    "export ANYTHING={}; run",
    "tool --api-key={} go",
    "tool --password {} go",
    "tool --with-token --password {} go",
    "gh auth login --with-token <<< {}",
    "curl -u me:{} https://example.com",
    "curl -sSume:{} https://example.com",
    "curl --proxy-user me:{} https://example.com",
    "aws configure set aws_secret_access_key {}",
    "echo {} 2>&1 | tool",
    "mysql -uroot -p{} shop",
    "sshpass -p {} ssh there",
    "echo {} | docker login --password-stdin",
    "printf %s {} > .netrc",
    "cat >.env <<END\n{}\nEND",
]
INSIDE_QUOTES = [
    "git clone 'https://me:a/{}@example.com/a'",
    'DB="a\\" {}" ./migrate',
    "DB=$(decode {}) ./migrate",
    "sh -c 'echo {} | tool'",
    "echo 'a; {} " + "and more " * 200 + "' >settings",
    'echo "a; {} ' + "and more " * 200 + '" | tool',
    "git clone 'https://me:{}@example.com/a'",
    "curl -H 'Authorization: Bearer {}' https://example.com",
    'curl -H "X-Api-Key: {}" https://example.com',
    """curl -d '{{"password": "{}"}}' https://example.com""",
]


@given(st.sampled_from(PLACES), st.text(string.ascii_letters + " !$%'\"@:/=;&|>", max_size=12))
def test_a_secret_in_a_usual_place_is_masked(place, middle):
    shown = masked(place.format(shlex.quote(f"Zq{middle}Xj")))
    assert "Zq" not in shown and "Xj" not in shown
    assert shown.startswith(place[:3])


@pytest.mark.parametrize("place", [*INSIDE_QUOTES, *PLACES], ids=lambda place: place[:40])
def test_a_plain_password_is_masked(place):
    assert "hunter" not in masked(place.format("hunter2"))


@pytest.mark.parametrize("token", ["ghp_abcDEF", "sk-ant-api03-abcDEF", "0123456789abcDEF0123456789", "apl_abcDEF"])
def test_a_word_that_looks_like_a_token_is_masked_anywhere(token):
    assert masked(f"./deploy {token} now") == "./deploy *** now"
    for padding in range(LONGEST_RECORDED - 40, LONGEST_RECORDED):
        assert "abc" not in masked(f"{'x' * padding} {token}")


@given(st.text(), st.integers(1, LONGEST // 4))
def test_what_is_recorded_is_short(piece, times):
    assert len(masked((piece * times)[:LONGEST])) < 3 * LONGEST_RECORDED
