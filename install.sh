#!/bin/sh
# Installs the appliance from this checkout: sudo ./install.sh [-i inventory.yaml] [--domain NAME] [--check]
# This script gets only as far as a Python that can run `appliance install`, which does the rest.
set -eu

BOOTSTRAP_PACKAGES="ca-certificates python3 python3-venv"

PATH=$PATH:/usr/sbin:/sbin
checkout=$(dirname "$(readlink -f "$0")")

fail() {
    echo "Error: $*" >&2
    exit 1
}

usage() {
    cat <<EOF
Usage: sudo ./install.sh [-i FILE] [--domain NAME] [--check]

  -i FILE        the inventory; inventory.example.yaml documents every key
  --domain NAME  the appliance's name (default: appliance.localhost)
  --check        show what would change, and install only what the installer itself runs on
EOF
}

read_options() {
    inventory=
    while [ $# -gt 0 ]; do
        case $1 in
            -h | --help) usage; exit 0 ;;
            -i | --inventory | --domain)
                [ $# -gt 1 ] || fail "$1 needs a value; see ./install.sh --help"
                [ "$1" = --domain ] || inventory=$2
                shift
                ;;
            --inventory=*) inventory=${1#*=} ;;
            --check | --domain=*) ;;
            *) fail "unknown option $1; see ./install.sh --help" ;;
        esac
        shift
    done
    [ -z "$inventory" ] || [ -r "$inventory" ] || fail "cannot read the inventory $inventory"
}

# The first downloads come before there is a YAML reader, so the two keys that they need are picked out as text.
use_inventory_proxy() {
    [ -f "$inventory" ] || return 0
    text=$(sed 's/\(^\|[[:space:]]\)#.*//' "$inventory" | tr -d "\r\"'*" | tr '\n[:upper:]' ' [:lower:]')
    proxy=$(echo " $text " | sed -nE 's|.*[ {,]proxy: +(http://)?([][a-z0-9.:-]+:[0-9]+)/?[ ,}].*|\2|p')
    [ -n "$proxy" ] || return 0
    direct=$(echo " $text " | sed -nE 's/.*[ {,]no[_-]proxy: +(\[[^]]*\]|(- +[^ ]+ +)+|[^ :,}]+(:[0-9]+)?[ ,}]).*/\1/p')
    direct=$(echo "$direct" | sed -E 's/(^| )- /,/g; s/[][ }]+/,/g; s/,+/,/g; s/^,|,$//g')
    export http_proxy="http://$proxy" https_proxy="http://$proxy" no_proxy="localhost,127.0.0.1${direct:+,$direct}"
}

install_bootstrap_packages() {
    missing=
    for package in $BOOTSTRAP_PACKAGES; do
        [ "$(dpkg-query -Wf '${db:Status-Status}' "$package" 2>/dev/null)" = installed ] || missing="$missing $package"
    done
    [ -n "$missing" ] || return 0
    echo "Installing what the installer runs on:$missing"
    export DEBIAN_FRONTEND=noninteractive NEEDRESTART_SUSPEND=1
    # shellcheck disable=SC2086
    output=$({
        # One broken third-party source fails the update; an interrupted run may have left dpkg half-way.
        apt-get update -qq || true
        [ -z "$(ls /var/lib/dpkg/updates)" ] || dpkg --configure --pending || true
        apt-get install -qq -o DPkg::Lock::Timeout=300 --no-install-recommends --no-remove --fix-broken $missing
    } 2>&1) && return 0
    echo "$output" | tail -n 15 | sed -E 's|(://)([^/ ]*@)?([^/ ]*)[^ ]*|\1\3|g' >&2
    fail "apt could not install$missing; check that \`apt-get update\` works on this machine"
}

read_options "$@"
[ "$(id -u)" = 0 ] || fail "only root can install the appliance: run \`sudo ./install.sh\`"
command -v apt-get > /dev/null || fail "this is not Debian or Ubuntu: install on Debian 12, Ubuntu 24.04 or later"
use_inventory_proxy
install_bootstrap_packages
/usr/bin/python3 -c 'import sys; sys.exit(sys.version_info < (3, 11))' ||
    fail "$(/usr/bin/python3 -V) is too old: install on Debian 12, Ubuntu 24.04 or later"
exec /usr/bin/python3 -I -B "$checkout/appliance/install/bootstrap.py" install "$@"
