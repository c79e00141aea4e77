"""The authorship label: an in-toto statement about one push, in a DSSE envelope, as one line of a git note."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime

import msgspec
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from appliance.audit.checkpoints import Verifier
from appliance.errors import Invalid

LABEL_REF = "refs/notes/appliance"
STATEMENT_TYPE = "https://in-toto.io/Statement/v1"
PREDICATE_TYPE = "urn:appliance:push:v1"
PAYLOAD_TYPE = "application/vnd.in-toto+json"
SUBJECTS_PER_STATEMENT = 50
"""Each subject's note holds the statement, so a large push has many small ones."""
REFS_IN_EVERY_STATEMENT = 20


class Named(msgspec.Struct):
    id: str
    name: str


class RefUpdate(msgspec.Struct):
    name: str
    old: str | None
    new: str | None


class Verdict(msgspec.Struct):
    verdict: str
    """`off`, `pass`, `warn` or `approved`."""
    checks: dict[str, str] = {}
    """For each check that was on: `pass`, `warn` or `hold`."""
    approver: str | None = None
    request: str | None = None


class Place(msgspec.Struct):
    chain: str
    seq: int
    leaf: str


class Push(msgspec.Struct, kw_only=True, rename="camel"):
    push: str
    time: datetime
    repository: str
    organisation: Named
    member: Named | None
    """None where the workspace is the operator's."""
    workspace: Named
    refs: list[RefUpdate] = []
    commits: list[str] = []
    """Those of the subjects that upstream did not have. The others are where a ref was pointed, or was removed from."""
    commit_count: int
    models: list[str] | None
    """None if the model proxy could not say."""
    models_since: datetime | None
    threads: list[str] | None = None
    """Of hosted chat, that may have changed the workspace in the same time. None if the chat daemon could not say."""
    gate: Verdict
    policy_version: str
    record: Place


class Subject(msgspec.Struct):
    digest: dict[str, str]


class Statement(msgspec.Struct, kw_only=True, rename="camel"):
    type: str = msgspec.field(default=STATEMENT_TYPE, name="_type")
    subject: list[Subject]
    predicate_type: str = PREDICATE_TYPE
    predicate: Push


class Signature(msgspec.Struct):
    keyid: str
    sig: bytes


class Envelope(msgspec.Struct, rename="camel", forbid_unknown_fields=True):
    payload_type: str
    payload: bytes
    signatures: list[Signature]


def statements(
    push: Push, commits: Sequence[str], tips: Sequence[tuple[RefUpdate, str]], kinds: Mapping[str, str]
) -> Iterator[tuple[list[str], bytes]]:
    """Each statement with its subjects. `tips` pairs every ref with the object that it is about."""
    new, refs_at = set(commits), dict[str, list[RefUpdate]]()
    for ref, tip in tips:
        refs_at.setdefault(tip, []).append(ref)
    subjects = list(dict.fromkeys([*commits, *refs_at]))
    for start in range(0, len(subjects), SUBJECTS_PER_STATEMENT):
        group = subjects[start : start + SUBJECTS_PER_STATEMENT]
        refs = [
            ref for tip in (refs_at if len(tips) <= REFS_IN_EVERY_STATEMENT else group) for ref in refs_at.get(tip, ())
        ]
        statement = Statement(
            subject=[Subject({f"git{kinds.get(each, 'commit').title()}": each}) for each in group],
            predicate=msgspec.structs.replace(push, refs=refs, commits=[each for each in group if each in new]),
        )
        yield group, msgspec.json.encode(statement)


def to_be_signed(payload: bytes) -> bytes:
    """DSSE's encoding. No checkpoint starts like this, so one key can sign both."""
    return b"DSSEv1 %d %s %d %s" % (len(PAYLOAD_TYPE), PAYLOAD_TYPE.encode(), len(payload), payload)


def envelope(payload: bytes, signer: str, signature: bytes) -> bytes:
    return msgspec.json.encode(Envelope(PAYLOAD_TYPE, payload, [Signature(signer, signature)])) + b"\n"


def verify(note: bytes, commit: str, *verifiers: Verifier) -> tuple[list[Statement], list[str]]:
    """These keys' statements, oldest first, and the names of the other keys whose labels were passed over."""
    verified, others, keys = [], [], {verifier.label: verifier.public_key for verifier in verifiers}
    for number, line in enumerate(filter(bytes.strip, note.splitlines()), 1):
        try:
            found = msgspec.json.decode(line, type=Envelope)
            ours = [each for each in found.signatures if each.keyid in keys]
            if found.signatures and not ours:
                others.append(found.signatures[0].keyid)
                continue
            if not ours or found.payload_type != PAYLOAD_TYPE:
                raise InvalidSignature
            Ed25519PublicKey.from_public_bytes(keys[ours[0].keyid]).verify(ours[0].sig, to_be_signed(found.payload))
            statement = msgspec.json.decode(found.payload, type=Statement)
        except InvalidSignature:
            raise Invalid(f"label {number} of {commit} has been changed: its signature does not fit") from None
        except (ValueError, RecursionError) as error:
            raise Invalid(f"label {number} of {commit} is not a label: {error}") from None
        if not any(commit in subject.digest.values() for subject in statement.subject):
            raise Invalid(f"label {number} of {commit} was signed for other commits")
        verified.append(statement)
    if not verified:
        signers = f"; it has labels by {', '.join(map(ascii, sorted(set(others))[:5]))}" if others else ""
        raise Invalid(f"{commit} has no label signed by {' or '.join(keys)}{signers}")
    return verified, others
