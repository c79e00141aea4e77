"""A way for this machine's ssh to reach a lab host, although no route leads there."""

from tests.lab import addresses
from tests.lab.commands import call


def make_key(plan):
    call("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "lab", "-f", plan.directory / "ssh_key")


def write_config(plan):
    """Connections start in the outside world's namespace, so they meet the host's firewall and its sshd."""
    host_key = (plan.blank_root / "etc/ssh/ssh_host_ed25519_key.pub").read_text()
    (plan.directory / "known_hosts").write_text(f"{addresses.HOSTNAME} {host_key}")
    relay = f"socat - TCP:{addresses.HOST}:%p,bind={addresses.OUTSIDE},nodelay"
    (plan.directory / "ssh_config").write_text(
        f"Host {addresses.HOSTNAME} {addresses.HOST} {plan.name}\n"
        f"    HostKeyAlias {addresses.HOSTNAME}\n"
        f"    User root\n"
        f"    IdentityFile {plan.directory}/ssh_key\n"
        f"    IdentitiesOnly yes\n"
        f"    UserKnownHostsFile {plan.directory}/known_hosts\n"
        f"    BatchMode yes\n"
        f"    ProxyCommand nsenter --net --target={plan.pid('keeper')} {relay}\n"
    )
