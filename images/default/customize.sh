#!/bin/sh
# Runs once the packages are installed in the root filesystem "$1". The installer has added this host's
# mirrors and CAs to files/, and the keys that its apt sources are signed with to keys/.
set -eu
root=$1
recipe=$(dirname "$0")

rm "$root/etc/dpkg/dpkg.cfg.d/build"
tar -C "$recipe/files" -c . | tar -C "$root" -x --keep-directory-symlink --no-overwrite-dir
# Keys that the image's own packages brought are left for those packages to update.
[ ! -d "$recipe/keys" ] || tar -C "$recipe/keys" -c . | tar -C "$root" -x --skip-old-files
chmod 0440 "$root/etc/sudoers.d/dev"
chmod 0755 "$root"/usr/local/bin/docker* "$root/usr/local/lib/appliance/runc"
mkdir -p "$root/.appliance"
# npm brings Debian's six along for node-gyp. While its metadata is here, `pip install six` fetches nothing.
rm -rf "$root"/usr/lib/python3/dist-packages/six-*-info

chroot "$root" sh -eu <<'EOF'
[ -z "$(ls /usr/local/share/ca-certificates)" ] || update-ca-certificates
visudo --check --quiet
groupadd --gid 1000 dev
useradd --uid 1000 --gid 1000 --create-home --shell /bin/bash --no-log-init dev
install -d -o dev -g dev /home/dev/.local /home/dev/.local/bin /home/dev/.local/lib
# yarn and pnpm do not read Debian's /etc/npmrc, and yarn's own default is a host that no preset has.
registry=$(npm config get registry --no-update-notifier --cache=/tmp/npm)
rm -rf /tmp/npm
for home in /root /home/dev; do
    { grep -v '^registry=' /etc/npmrc || true; echo "registry=$registry"; } > $home/.npmrc
    echo "npmRegistryServer: \"${registry%/}\"" > $home/.yarnrc.yml
done
echo 'prefix=${HOME}/.local' >> /home/dev/.npmrc
# The organisation's CA for package registries. The first link keeps it when update-ca-certificates replaces the second.
ln -s /run/appliance/packages-ca.crt /usr/local/share/ca-certificates/appliance-packages.crt
ln -sf /run/appliance/ca-bundle.crt /etc/ssl/certs/ca-certificates.crt
# The git broker's addresses. This comes first, so that whatever the workspace adds to the file wins.
sed -i '1i [include]\n\tpath = /run/appliance/gitconfig' /etc/gitconfig
mkdir -p /home/dev/.config/gh
printf 'version: "1"\nhttp_unix_socket: /run/appliance/git.sock\n' > /home/dev/.config/gh/config.yml
# The model proxy's settings for the coding clients, which are installed later, if at all.
# Gemini CLI reads only a file that root owns, so its settings are among files/.
mkdir /etc/claude-code /etc/codex
ln -s /run/appliance/claude-code.json /etc/claude-code/managed-settings.json
ln -s /run/appliance/codex.toml /etc/codex/config.toml
# Claude Code's first steps need Anthropic's own hosts. Every workspace's key has this ending.
echo '{"hasCompletedOnboarding": true, "customApiKeyResponses": {"approved": ["-appliance-workspace"]}}' \
    > /home/dev/.claude.json
# With capabilities in place of setuid, these two need no SYS_ADMIN, which the workspace lacks.
for kind in uid gid; do
    dpkg-statoverride --update --add root root 0755 "/usr/bin/new${kind}map"
    setcap "cap_set$kind=ep" "/usr/bin/new${kind}map"
    echo dev:100000:65536 > "/etc/sub$kind"
done
python3 -B -c 'from docker.auth import INDEX_NAME; print(f"unqualified-search-registries = [{INDEX_NAME!r}]")' \
    > /etc/containers/registries.conf.d/50-appliance.conf
chown -R dev:dev /home/dev/.npmrc /home/dev/.yarnrc.yml /home/dev/.config /home/dev/.claude.json
rm -f /var/log/apt/* /var/log/*.log
EOF
