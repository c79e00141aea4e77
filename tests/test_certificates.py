import os
import shlex

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from hypothesis import given
from hypothesis import strategies as st

from appliance.certificates import read_certificate, read_secrets
from appliance.errors import Invalid
from tests.issuing import PEM, issue

DOMAIN = "dev.example.com"
CA = issue()
GOOD = issue(DOMAIN, f"*.{DOMAIN}", by=CA)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("certificates")


def read(folder, chain, key):
    (folder / "chain").write_bytes(chain)
    (folder / "key").write_bytes(key)
    return read_certificate(folder / "chain", folder / "key", DOMAIN)


@pytest.mark.parametrize(
    "chain",
    [
        GOOD.pem + CA.pem,
        CA.pem + GOOD.pem,
        GOOD.pem + GOOD.pem + CA.pem,
        GOOD.key + GOOD.pem + CA.pem,
        b"\xef\xbb\xbf" + (GOOD.pem + CA.pem).replace(b"\n", b"\r\n"),
        b"Bag Attributes\n" + GOOD.pem.rstrip() + CA.pem,
    ],
)
def test_a_chain_is_served_in_order_however_it_was_saved(folder, chain):
    found = read(folder, chain, b"\xef\xbb\xbf" + GOOD.key.replace(b"\n", b"\r\n"))
    assert (found.names, found.pem) == ((DOMAIN, f"*.{DOMAIN}"), GOOD.key + GOOD.pem + CA.pem)


@pytest.mark.parametrize("name", [DOMAIN, DOMAIN.upper(), "*.example.com"])
def test_one_without_the_wildcard_covers_the_console_alone(folder, name):
    made = issue(name)
    assert read(folder, made.pem, made.key).names == (DOMAIN,)


def _pair(made):
    return made.pem, made.key


LOCKED = serialization.BestAvailableEncryption(b"phrase")


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ((GOOD.pem, CA.key), "is not the key of a certificate"),
        ((GOOD.key, GOOD.pem), "holds no PEM private key"),
        ((GOOD.certificate.public_bytes(serialization.Encoding.DER), GOOD.key), "holds no PEM certificate"),
        ((GOOD.pem, GOOD.private.private_bytes(PEM, serialization.PrivateFormat.PKCS8, LOCKED)), "passphrase"),
        (_pair(issue(f"*.{DOMAIN}")), r"is for '\*.dev.example.com': get one that lists dev.example.com"),
        (_pair(issue("*.com", "xdev.example.com")), "get one that lists"),
        (_pair(issue(DOMAIN, begins=-9, ends=-1)), "expired at"),
        (_pair(issue(DOMAIN, begins=1)), "not valid until"),
        (_pair(issue(DOMAIN, key=rsa.generate_private_key(65537, 1024))), "OpenSSL will not serve"),
        ((b"x" * (2 << 20), GOOD.key), "at most 1 MiB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_one_that_cannot_serve_is_refused_with_its_cause(folder, files, words):
    with pytest.raises(Invalid, match=words):
        read(folder, *files)


@given(st.data())
def test_a_damaged_file_is_refused_or_read_and_never_crashes(folder, data):
    whole = GOOD.pem + CA.pem
    at = data.draw(st.integers(0, len(whole)))
    damaged = whole[:at] + data.draw(st.sampled_from([b"", b"A", b"/", b"\0"])) + whole[at + 1 :]
    try:
        assert read(folder, damaged, GOOD.key).pem.startswith(GOOD.key)
    except Invalid as error:
        assert str(folder) in str(error)


def test_a_pipe_is_refused_without_waiting_for_it(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(Invalid, match="not a plain file"):
        read_certificate(tmp_path / "pipe", tmp_path / "pipe", DOMAIN)


def secrets(folder, text, mode=0o600):
    (folder / "secrets").write_bytes(text.encode())
    (folder / "secrets").chmod(mode)
    return read_secrets(folder / "secrets")


def test_secrets_are_read_as_people_write_them(folder):
    text = "\ufeff# keys\r\n\r\nexport A=1 # one\r\n B = 'x y#' \r\nC=a#b=\\$\r\nD=\r\n"
    assert secrets(folder, text) == {"A": "1", "B": "x y#", "C": "a#b=\\$", "D": ""}


@given(st.text(st.characters(min_codepoint=32, max_codepoint=126)))
def test_any_secret_can_be_quoted_as_for_a_shell(folder, value):
    assert secrets(folder, f"KEY={shlex.quote(value)}\n") == {"KEY": value}


def test_secrets_that_others_can_read_are_refused_and_a_bad_line_is_not_shown(folder):
    with pytest.raises(Invalid, match="chmod 600"):
        secrets(folder, "A=1", mode=0o640)
    with pytest.raises(Invalid, match="secrets:2: write each line") as refusal:
        secrets(folder, "A=1\nhunter2\n")
    assert "hunter2" not in str(refusal.value)
