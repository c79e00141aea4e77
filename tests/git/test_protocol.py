import pytest
from hypothesis import given
from hypothesis import strategies as st

from appliance.errors import Invalid
from appliance.git import protocol
from appliance.git.names import Repository, parse_account, parse_repository, repository_at
from appliance.git.protocol import FLUSH, ZERO, Request, Update, lines

ids = st.text("0123456789abcdef", min_size=40, max_size=40)
refs = st.binary(min_size=1, max_size=30).map(lambda raw: bytes(b for b in raw if b > 127 or chr(b).isalnum()) or b"x")
updates = st.lists(
    st.builds(Update, refs.map(lambda raw: "refs/heads/" + protocol.to_text(raw)), ids, ids),
    min_size=1,
    max_size=5,
    unique_by=lambda update: update.ref,
)


@given(updates, st.binary(max_size=50), st.integers(1, 200))
def test_a_request_is_read_the_same_however_it_is_split(sent, pack, piece):
    data, request = lines(f"shallow {ZERO}") + protocol.request_updates(sent) + pack, Request()
    for at in range(0, len(data), piece):
        if (rest := request.feed(data[at : at + piece])) is not None:
            break
    assert (list(request.updates.values()), rest + data[at + piece :]) == (sent, pack)


@given(st.binary(max_size=200) | st.binary(max_size=200).map(protocol.packet))
def test_noise_gets_an_error_or_a_wait_and_never_an_update(noise):
    request = Request()
    try:
        request.feed(noise)
    except Invalid as error:
        assert str(error).isascii()
    assert not request.updates


@pytest.mark.parametrize(
    "ref", ["refs/heads/a..b", "refs/heads/../notes/appliance", "refs//x", "refs/heads/a b", "a\nb"]
)
def test_a_ref_that_git_would_not_make_is_refused(ref):
    with pytest.raises(Invalid, match="not an update"):
        Request().feed(lines(f"{ZERO} {ZERO} {ref}") + FLUSH)


def test_a_ref_is_updated_once():
    with pytest.raises(Invalid, match="twice"):
        Request().feed(lines(*[f"{ZERO} {'1' * 40} refs/heads/a"] * 2))


@given(updates)
def test_an_advertisement_shows_only_what_can_be_pushed(shown):
    wanted = {update.ref: update.new for update in shown}
    found = protocol.parse_advertisement(protocol.advertise({".have": ZERO, **wanted, "refs/pull/1/head": ZERO}))
    assert found.refs == wanted
    assert "push-options" not in found.capabilities


@pytest.mark.parametrize(
    "written",
    [
        "acme/app",
        " Acme/App.git\n",
        "github.com/acme/app",
        "https://github.com/acme/app/",
        "HTTPS://www.GitHub.com:443/acme/app.git",
        "git@github.com:acme/app.git",
        "ssh://git@github.com:22/acme/app",
    ],
)
def test_a_repository_is_the_same_however_it_is_written(written):
    assert parse_repository(written) == Repository("github.com", "acme", "app")


def test_other_hosts_keep_their_port_and_subgroups():
    assert parse_repository("git.corp.test:3000/group/sub/app") == ("git.corp.test:3000", "group", "sub/app")
    assert parse_account("https://git.corp.test/Group/") == ("git.corp.test", "group")
    assert parse_account("my.org") == ("github.com", "my.org")


@pytest.mark.parametrize(
    "path",
    ["acme", "acme/..", "acme/app/../../globex/app", "acme/%2e%2e", "acme/app.git.git", "acme/a b", "acme/\u212a"],
)
def test_a_path_that_could_mean_another_repository_is_refused(path):
    for host in ("github.com", "git.corp.test"):
        with pytest.raises(Invalid, match="not a repository"):
            repository_at(host, path)


def test_a_token_in_an_address_is_refused_and_not_repeated():
    with pytest.raises(Invalid, match="may hold no user") as refusal:
        parse_repository("https://x:hunter2@github.com/acme/app")
    assert "hunter2" not in str(refusal.value)
