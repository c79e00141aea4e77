"""hostd's verbs, and who may use each."""

import logging
import shutil
import socket
from contextlib import suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

import msgspec

from appliance import paths
from appliance.errors import ApplianceError, Conflict, Forbidden, Unavailable
from appliance.names import (
    GIT_CREDENTIAL_PREFIX,
    MODEL_CREDENTIAL_PREFIX,
    PROVIDER_CREDENTIALS,
    PROXY_CREDENTIAL,
    REGISTRY_CREDENTIAL_PREFIX,
    SSO_CREDENTIAL,
    WEBHOOK_CREDENTIAL,
    checked_id,
)
from appliance.wire import hostd as wire
from appliance.wire.codec import Channel, Message, closing_all, decoder_for
from appliance.wire.policy import BROKERS, ENFORCERS
from daemons.common.notes import Notes
from daemons.common.process import peer_name, uid_of
from daemons.hostd import activity, cgroups, dialling, images
from daemons.hostd.bundle import Bundle, first_uid_of
from daemons.hostd.credentials import CredentialStore
from daemons.hostd.door import Door
from daemons.hostd.github import GitHubApps
from daemons.hostd.host_key import HostKey
from daemons.hostd.networks import Networks
from daemons.hostd.pool import Pool, volume_path
from daemons.hostd.processes import kill_daemon
from daemons.hostd.running import GRACE_SECONDS
from daemons.hostd.sessions import run_session
from daemons.hostd.signing import Notary, record_rotation
from daemons.hostd.snapshots import Snapshots
from daemons.hostd.workspaces import BRIEF_GRACE_SECONDS, Workspaces

log = logging.getLogger(__name__)

PERMITTED: dict[str | None, set[type[Message]]] = {
    "root": {wire.Survey, wire.Exec, wire.RotateKey, wire.SetCollectorSecret, wire.ReadAuthority},
    "control": {
        wire.Survey, wire.EnsureNetwork, wire.RemoveNetwork, wire.StartWorkspace, wire.StopWorkspace,
        wire.ReadHostKey, wire.SealImage, wire.ReadImage, wire.RemoveImage,
        wire.TakeSnapshot, wire.RemoveSnapshot, wire.SwitchVolume, wire.WeighVolumes, wire.ObserveActivity,
        wire.RemoveWorkspace, wire.Exec, wire.SetCredential, wire.ListCredentials, wire.RemoveCredential,
        wire.KillDaemon, wire.ListDrops, wire.StageApp, wire.RemoveApp, wire.Dial, wire.Gauge, wire.ReadAuthority,
    },
    "attach": {wire.Exec, wire.Dial, wire.ReadHostKey, wire.SignKeyExchange},
    "chat": {wire.Exec},
    "audit": {wire.SignCheckpoint},
    "forward": {wire.ReadCredential},
    "dns": {wire.WatchListeners},
    "egress": {wire.WatchListeners, wire.ReadCredential},
    "git": {
        wire.WatchListeners, wire.ReadCredential, wire.InspectApp, wire.MintToken, wire.MountTokens, wire.SignLabels,
    },
    "model": {wire.WatchListeners, wire.ReadCredential},
    "packages": {wire.ReadCredential, wire.VouchForRegistry},
    "frontdoor": {wire.WatchListeners, wire.ReadCertificates, wire.ReadCredential, wire.Exec, wire.Dial},
}  # fmt: skip
SPENDS = {
    "frontdoor": (PROXY_CREDENTIAL, SSO_CREDENTIAL),
    "egress": (PROXY_CREDENTIAL, WEBHOOK_CREDENTIAL),
    "git": (PROXY_CREDENTIAL, f"{GIT_CREDENTIAL_PREFIX}*"),
    "packages": (PROXY_CREDENTIAL, f"{REGISTRY_CREDENTIAL_PREFIX}*"),
    "model": (PROXY_CREDENTIAL, *PROVIDER_CREDENTIALS, f"{MODEL_CREDENTIAL_PREFIX}*"),
}
"""A secret goes only to the daemon that spends it."""

_VERBS = decoder_for(wire.Verb)
_VERB_SECONDS = 10


@dataclass
class Hostd:
    pool: Pool
    networks: Networks
    workspaces: Workspaces
    credentials: CredentialStore
    apps: GitHubApps
    notary: Notary
    notes: Notes
    door: Door
    problems: dict[str, str]
    host_key: HostKey = field(default_factory=lambda: HostKey(paths.KEYS))

    def serve(self, connection: socket.socket) -> None:
        with Channel(connection, _VERBS) as channel, suppress(OSError), closing_all() as passed:
            peer = peer_name(connection)
            if peer is None or peer not in PERMITTED:
                channel.send(wire.Failed(Forbidden.status, "only root can do this on the host; use sudo"))
                return
            connection.settimeout(_VERB_SECONDS)
            verb = channel.receive(passed)
            if isinstance(verb, wire.WatchListeners) and type(verb) in PERMITTED[peer]:
                source = self.door if peer == "frontdoor" else self.workspaces if peer in BROKERS else self.networks
                source.hand_over.serve(channel, peer)
            else:
                channel.send(self._answer(channel, peer, verb, passed))

    def _answer(self, channel: Channel, peer: str, verb: wire.Verb, passed: list[int]) -> Message:
        try:
            if type(verb) not in PERMITTED[peer]:
                raise Forbidden(f"{peer} may not ask for {type(verb).__name__}")
            return self._perform(channel, peer, verb, passed) or wire.Done()
        except ApplianceError as error:
            return wire.Failed(error.status, str(error))
        except Exception as error:
            log.exception("%s failed", type(verb).__name__)
            return wire.Failed(Unavailable.status, f"{error}; hostd's log has the details")

    def _perform(self, channel: Channel, peer: str, verb: wire.Verb, passed: list[int]) -> Message | None:
        match verb:
            case wire.Survey():
                return self._survey()
            case wire.EnsureNetwork(org_id):
                self.networks.ensure(org_id)
            case wire.RemoveNetwork(org_id):
                self.networks.remove(org_id)
                self.workspaces.authorities.remove(org_id)
            case wire.StartWorkspace(spec, create):
                self.networks.ensure(spec.org.id)
                return wire.Done(self.workspaces.start(spec, create))
            case wire.StopWorkspace(workspace_id, briskly):
                self.workspaces.stop(workspace_id, BRIEF_GRACE_SECONDS if briskly else GRACE_SECONDS)
            case wire.TakeSnapshot() | wire.RemoveSnapshot() | wire.SwitchVolume():
                return Snapshots(self.pool, self.workspaces).perform(verb)
            case wire.WeighVolumes(workspace_ids):
                return wire.Weights(self.pool.weigh(workspace_ids))
            case wire.ObserveActivity(workspace_ids):
                return activity.observe(self.workspaces, workspace_ids)
            case wire.RemoveWorkspace(workspace_id):
                self.workspaces.remove(workspace_id)
            case wire.SealImage(workspace_id, uid_slot, digest, image):
                image = msgspec.structs.replace(image, first_uid=first_uid_of(uid_slot))
                with self.workspaces.locks.hold(workspace_id):
                    return wire.Sealed(images.seal(volume_path(checked_id(workspace_id)), digest, image))
            case wire.ReadImage(digest):
                return wire.ImageRead(images.read_image(digest))
            case wire.RemoveImage(digest):
                self.pool.prepare()
                images.remove(digest)
            case wire.Exec(workspace_id):
                # Waits out a start or stop that is under way.
                with self.workspaces.locks.hold(workspace_id):
                    workspace = self.workspaces.get(workspace_id)
                return run_session(channel, workspace, verb, self.notes)
            case wire.Dial(workspace_id):
                with dialling.dial(self.workspaces.get(workspace_id), verb) as connection, suppress(OSError):
                    channel.send(wire.Done(), [connection.fileno()])
            case wire.Gauge(workspace_ids, ports):
                return self._gauge(workspace_ids, ports)
            case wire.ReadCertificates():
                return self.door.certificates()
            case wire.ReadAuthority():
                return self.door.local_authority()
            case wire.VouchForRegistry(org_id, host):
                return wire.Certificates([wire.Served([host], self.workspaces.authorities.leaf(org_id, host))])
            case wire.ReadHostKey():
                return wire.PublicHostKey(self.host_key.public())
            case wire.SignKeyExchange(exchange_hash):
                return wire.Signature(self.host_key.sign(exchange_hash))
            case wire.SetCredential():
                return wire.Done(self.credentials.set(verb))
            case wire.ListCredentials(org_id):
                return wire.Credentials(self.credentials.updated(org_id))
            case wire.SetCollectorSecret():
                self.credentials.set_for_collector(verb)
            case wire.ReadCredential(_, name) if peer == "forward":
                return wire.Secret(self.credentials.read_for_collector(name))
            case wire.ReadCredential(org_id, name) if any(fnmatchcase(name, spent) for spent in SPENDS[peer]):
                return wire.Secret(self.credentials.read(org_id, name))
            case wire.RemoveCredential(org_id, name):
                self.credentials.remove(org_id, name)
            case wire.ListDrops(org_id, workspace_id):
                return wire.Drops(self.networks.recent_drops(org_id, workspace_id))
            case wire.SignCheckpoint():
                self.notary.sign(verb)
            case wire.RotateKey():
                self.notary.rotate(record_rotation)
            case wire.SignLabels(statements):
                return wire.Labels(list(map(self.notary.label, statements)))
            case wire.StageApp():
                self.apps.stage(verb)
            case wire.InspectApp(host, staged) if passed:
                return self.apps.inspect(host, staged, socket.socket(fileno=passed.pop()))
            case wire.RemoveApp(host):
                self.apps.remove(host)
            case wire.MintToken() if passed:
                return self.apps.mint(verb, socket.socket(fileno=passed.pop()))
            case wire.MountTokens(workspace_id, tokens):
                self.workspaces.mount_tokens(workspace_id, tokens)
            case wire.KillDaemon(name) if name in ENFORCERS:
                if not kill_daemon(name, uid_of(name)):
                    raise Unavailable(f"{name} could not be stopped")
            case _:
                raise Forbidden(f"{peer} may not ask for that")
        return None

    def _gauge(self, workspace_ids: list[str], with_ports: bool) -> wire.Readings:
        readings = {}
        for workspace_id in workspace_ids:
            with suppress(Conflict, OSError):
                workspace = self.workspaces.get(workspace_id)
                ports = dialling.listening_ports(workspace) if with_ports else []
                disk = shutil.disk_usage(Bundle(workspace_id).volume).used
                readings[workspace_id] = wire.Reading(*cgroups.use_of(workspace_id), disk, ports)
        return wire.Readings(readings)

    def _survey(self) -> wire.Surveyed:
        size, free = self.pool.space() if self.pool.ready else (0, 0)
        problems, warnings = self.door.troubles()
        problems += list(self.problems.values())
        default = paths.IMAGES / "default"
        if not default.exists():
            problems.append("there is no default image; run `appliance install` to build it")
        return wire.Surveyed(
            networks=self.networks.ready(),
            running={w.spec.id: wire.Running(w.spec.digest(), w.paused) for w in self.workspaces.running()},
            volumes=self.pool.volumes(),
            default_image=default.resolve().name if default.exists() else None,
            pool_bytes=size,
            pool_free_bytes=free,
            problems=problems,
            warnings=warnings,
        )
