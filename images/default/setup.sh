#!/bin/sh
# Runs before the first package is unpacked into the root filesystem "$1".
set -eu

mkdir -p "$1/etc/dpkg/dpkg.cfg.d"
# For the build only, so that packages installed in a workspace are whole and synced.
cat > "$1/etc/dpkg/dpkg.cfg.d/build" <<EOF
force-unsafe-io
path-exclude=/usr/share/doc/*
path-include=/usr/share/doc/*/copyright
path-exclude=/usr/share/info/*
path-exclude=/usr/share/locale/*/*
EOF
