import json
from datetime import UTC, datetime

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from hypothesis import given
from hypothesis import strategies as st
from securesystemslib.dsse import Envelope
from securesystemslib.signer import SSlibKey

from appliance.audit.checkpoints import Keyring
from appliance.audit.shelf import Shelf
from appliance.errors import Invalid
from appliance.git import label
from appliance.git.label import Named, Place, Push, RefUpdate, Verdict
from daemons.hostd.signing import Notary

COMMIT, OTHER = "a" * 40, "b" * 40
PUSH = Push(
    push="1",
    time=datetime(2027, 1, 1, tzinfo=UTC),
    repository="github.com/acme/app",
    organisation=Named("org_1", "acme"),
    member=Named("mem_1", "dev@a.test"),
    workspace=Named("ws_1", "w"),
    commit_count=1,
    models=[],
    models_since=None,
    gate=Verdict("off"),
    policy_version="sha256:0",
    record=Place("org_1", 1, "00"),
)


@pytest.fixture(scope="module")
def notaries(tmp_path_factory):
    return [Notary(folder, folder) for folder in (tmp_path_factory.mktemp("keys") for _ in range(2))]


def note(notary, commit=COMMIT):
    ((_, statement),) = label.statements(PUSH, [commit], [(RefUpdate("refs/heads/main", None, commit), commit)], {})
    return notary.label(statement)


def test_a_label_from_before_a_rotation_verifies_with_the_published_keys(tmp_path):
    notary = Notary(tmp_path, tmp_path)
    before = note(notary)
    notary.rotate(lambda *_: None)
    newest, earlier = Keyring.parse(Shelf(tmp_path, tmp_path).keys()).keys
    statements, others = label.verify(before + note(notary), COMMIT, newest, earlier)
    assert (len(statements), others) == (2, [])
    assert label.verify(before + note(notary), COMMIT, newest)[1] == [earlier.label]


def test_another_implementation_of_dsse_verifies_it(notaries):
    verifier = notaries[0].signer().verifier
    key = SSlibKey.from_crypto(Ed25519PublicKey.from_public_bytes(verifier.public_key), verifier.label)
    envelope = Envelope.from_dict(json.loads(note(notaries[0])))
    envelope.verify([key], 1)
    statement = json.loads(envelope.payload)
    assert (statement["_type"], statement["subject"]) == (label.STATEMENT_TYPE, [{"digest": {"gitCommit": COMMIT}}])


@given(st.data())
def test_no_changed_byte_changes_what_is_verified(notaries, data):
    whole, verifier = note(notaries[0]), notaries[0].signer().verifier
    at, byte = data.draw(st.integers(0, len(whole) - 2)), data.draw(st.integers(0, 255))
    genuine = label.verify(whole, COMMIT, verifier)
    try:
        assert label.verify(whole[:at] + bytes([byte]) + whole[at + 1 :], COMMIT, verifier) == genuine
    except Invalid as error:
        assert COMMIT in str(error)


def test_another_key_or_another_commits_label_fails(notaries):
    ours, theirs = notaries
    verifier = ours.signer().verifier
    with pytest.raises(Invalid, match="no label signed by"):
        label.verify(note(theirs), COMMIT, verifier)
    with pytest.raises(Invalid, match="signed for other commits"):
        label.verify(note(ours, OTHER), COMMIT, verifier)
    verified, others = label.verify(note(theirs) + note(ours), COMMIT, verifier)
    assert ([each.predicate.commits for each in verified], len(others)) == ([[COMMIT]], 1)


@given(st.integers(0, 160), st.integers(1, 70))
def test_every_commit_and_tip_is_the_subject_of_one_small_statement(new, pushed):
    commits = [f"{number:040x}" for number in range(new)]
    tips = [(RefUpdate(f"refs/tags/{number}", None, "x"), f"{number * 5:040x}") for number in range(pushed)]
    made = [(subjects, json.loads(each)["predicate"]) for subjects, each in label.statements(PUSH, commits, tips, {})]
    assert sorted(each for subjects, _ in made for each in subjects) == sorted({*commits, *(tip for _, tip in tips)})
    assert [each for _, predicate in made for each in predicate["commits"]] == commits
    for ref, tip in tips:
        (predicate,) = (predicate for subjects, predicate in made if tip in subjects)
        assert ref.name in [each["name"] for each in predicate["refs"]]
        assert len(predicate["refs"]) <= label.SUBJECTS_PER_STATEMENT
