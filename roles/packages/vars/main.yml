---
# Every apt package that any role may install on the host.
packages_needed:
  - bubblewrap
  - ca-certificates
  - catatonit
  - gcc
  - git
  - golang-github-containers-common
  - iptables
  - kmod
  - lego
  - libc6-dev
  - mmdebstrap
  - mount
  - openssh-sftp-server
  - python3-dev
  - python3-venv
  - ripgrep
  - runc
  - unattended-upgrades
  - util-linux
  - xfsprogs

packages_for_image: [ca-certificates, mmdebstrap, mount, util-linux]
packages_for_harden: [unattended-upgrades]
packages_for_acme: [lego]
