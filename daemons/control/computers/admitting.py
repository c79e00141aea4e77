"""Knowing a computer by its key, and letting it through the front door."""

import hmac
import math
import os
import time
from contextlib import suppress

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from appliance.audit.events.computer import ComputerConnected
from appliance.door.throttle import Limit, Throttle
from appliance.errors import Forbidden, Throttled, Unauthenticated
from appliance.wire import hostd
from appliance.wire.computer import to_be_signed
from appliance.wire.door import Admission, Ticket
from daemons.control.computers.register import Register
from daemons.control.context import Context
from daemons.control.directory import Computer, Member

CHALLENGE_SECONDS = 60
PROOFS = Limit(200, 2)
REVOKED = "this computer has been revoked; run `appliance unenrol`, and enrol it again with a new code"


class Admitting:
    def __init__(self, context: Context, register: Register) -> None:
        self._context = context
        self._directory = context.directory
        self._register = register
        self._key = os.urandom(32)
        self._throttle = Throttle()
        self._last_refusal: dict[str, str] = {}

    def known(self, computer_id: str) -> tuple[Computer, Member]:
        computer = self._directory.computer_of(computer_id)
        if computer and (owner := self._directory.owner(computer)):
            return computer, owner
        raise Unauthenticated(REVOKED)

    def _challenge(self, computer: Computer, ends: int) -> str:
        return f"{ends}-{hmac.digest(self._key, f'{computer.id} {computer.proofs} {ends}'.encode(), 'sha256').hex()}"

    def challenge(self, computer_id: str) -> str:
        """Nothing is stored for it, so strangers who ask for many crowd out nobody."""
        return self._challenge(self.known(computer_id)[0], int(time.monotonic()) + CHALLENGE_SECONDS)

    def _is_proof(self, computer: Computer, proof: str) -> bool:
        with suppress(ValueError, InvalidSignature):
            challenge, signature = proof.split(".")
            ends = int(challenge.partition("-")[0])
            if ends > time.monotonic() and hmac.compare_digest(
                challenge.encode(), self._challenge(computer, ends).encode()
            ):
                key = Ed25519PublicKey.from_public_bytes(computer.public_key)
                key.verify(bytes.fromhex(signature), to_be_signed(computer.id, challenge))
                return True
        return False

    def proven(self, computer_id: str, proof: str) -> tuple[Computer, Member]:
        computer, owner = self.known(computer_id)
        if self._is_proof(computer, proof):
            if self._throttle.charge([(PROOFS, computer.id)]):
                raise Throttled("this computer connects too often; is its folder in use on two machines?")
            spend = "UPDATE computers SET proofs = proofs + 1, last_contact = ? WHERE id = ? AND proofs = ? RETURNING 1"
            if self._context.store.execute(spend, time.time(), computer.id, computer.proofs):
                return computer, owner
        raise Unauthenticated("that is not this computer's signature of a fresh challenge")

    def admission(self, ticket: Ticket) -> Admission:
        # Read first: a change that comes meanwhile then makes the front door ask again.
        revision = self._context.publisher.revision
        computer, owner = self.known(ticket.workspace_id)
        org = self._register.require_allowed(owner)
        return Admission(ticket, revision, math.inf, owner.email, hostd.Org(org.id, org.name), computer.name, False)

    def admit(self, computer: Computer, owner: Member, address: str) -> Admission:
        about = self._directory.about(computer, owner.email) | {"address": address}
        try:
            admission = self.admission(Ticket(computer.id, computer.id, "computer"))
        except Forbidden as error:
            if self._last_refusal.get(computer.id) != str(error):
                self._last_refusal[computer.id] = str(error)
                self._context.journal.note(ComputerConnected(**about, outcome="deny", reason=str(error)))
            raise
        self._last_refusal.pop(computer.id, None)
        self._context.journal.record([ComputerConnected(**about, outcome="allow")])
        return admission
