sshd -T | grep -E '^(password|kbdinteractive|pubkey)authentication' | sort
apt-config dump APT::Periodic::Unattended-Upgrade
command -v unattended-upgrade
