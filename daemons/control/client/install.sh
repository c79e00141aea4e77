#!/bin/sh
# Installs the `appliance` command for this user alone, with a Python of its own. Run it again to upgrade.
# The hash below pins the bundle, and the bundle pins every other download.
set -eu

origin='@ORIGIN@'
bundle_sha256='@BUNDLE_SHA256@'
channel=${APPLIANCE_CONDA_CHANNEL:-'@CHANNEL@'}
root=${XDG_DATA_HOME:-$HOME/.local/share}/appliance-client
bin=$HOME/.local/bin

fail() {
    echo "Error: $1" >&2
    exit 1
}

# FILE SHA256 URL [CURL-OPTION...]
fetch() {
    file=$1 wanted=$2 url=$3
    shift 3
    curl "$@" --retry 2 -o "$file" "$url" </dev/null ||
        fail "cannot download $file; check the network, https_proxy and the disk"
    found=$({ sha256sum || shasum -a 256; } <"$file" 2>/dev/null)
    [ "${found%% *}" = "$wanted" ] || fail "$file is not the pinned file, so nothing was installed"
}

platform() {
    case $(uname -sm) in
        'Linux x86_64') getconf GNU_LIBC_VERSION >/dev/null 2>&1 && echo linux-64 ;;
        'Linux aarch64') getconf GNU_LIBC_VERSION >/dev/null 2>&1 && echo linux-aarch64 ;;
        Darwin*) [ "$(/usr/sbin/sysctl -n hw.optional.arm64 2>/dev/null)" = 1 ] && echo osx-arm64 ;;
        *) false ;;
    esac
}

finish() {
    if [ -d "$work/before" ] && [ ! -f "$root/installed" ]; then
        rm -rf "$root"
        mv "$work/before" "$root"
    fi
    rm -rf "$work"
}

install_client() {
    packages=$(platform).txt || fail "there is no client for $(uname -sm); it needs Linux with glibc, or Apple silicon"
    mkdir -p "${root%/*}"
    work=$(mktemp -d "$root.XXXXXX")
    trap finish EXIT
    trap 'exit 1' HUP INT TERM
    cd "$work"

    echo "Downloading the client and its Python..."
    fetch client.tar "$bundle_sha256" "$origin/install/client.tar" @CURL_OPTIONS@
    tar -xf client.tar
    while read -r sha256 path; do
        fetch "${path#*/}" "$sha256" "$channel/$path" -fsSL
    done <"$packages"
    # Debian and Ubuntu come without bzip2, but their apt can read it.
    { bzip2 -dc micromamba-*.bz2 || /usr/lib/apt/apt-helper cat-file micromamba-*.bz2; } >micromamba.tar 2>log ||
        fail "cannot unpack micromamba, which needs bzip2 and room on the disk: $(cat log)"
    tar -xf micromamba.tar bin/micromamba

    echo "Installing in $root..."
    [ ! -d "$root" ] || mv "$root" before
    env -i HOME="$work" PATH=/usr/bin:/bin bin/micromamba create --no-rc --offline --quiet --yes --always-copy \
        --root-prefix "$work/mamba" --prefix "$root" ./*.conda >log 2>&1 || fail "cannot unpack Python: $(cat log)"
    set -- "$root"/lib/python3.*/ensurepip/_bundled/pip-*.whl
    PIP_REQUIRE_VIRTUALENV=0 "$root/bin/python" -I "$1/pip" install --quiet --no-input --no-user --no-cache-dir \
        --disable-pip-version-check --no-warn-script-location --root-user-action ignore \
        --require-hashes --only-binary :all: --requirement requirements.txt ||
        fail "pip could not install the libraries; it follows PIP_INDEX_URL and https_proxy"
    "$root/bin/python" -I "$root/bin/appliance" --version >/dev/null
    echo "$bundle_sha256" >"$root/installed"
}

main() {
    [ "$(cat "$root/installed" 2>/dev/null)" = "$bundle_sha256" ] || install_client
    mkdir -p "$bin"
    rm -f "$bin/appliance"
    quoted=\'$(printf %s "$root" | sed "s/'/'\\\\''/g")\'
    printf '#!/bin/sh\nexec %s/bin/python -I %s/bin/appliance "$@"\n' "$quoted" "$quoted" >"$bin/appliance"
    chmod +x "$bin/appliance"

    echo "Installed $bin/appliance."
    if [ "$(command -v appliance)" != "$bin/appliance" ]; then
        printf '\nPut it on your PATH, now and in ~/.profile or ~/.zshrc:\n\n    %s\n' 'export PATH="$HOME/.local/bin:$PATH"'
    fi
    printf '\nNext:\n\n    appliance login %s\n' "$origin"
}

main
