# Runs in the workspace for the length of a turn, under an init that adopts whatever a command leaves behind.
# This busybox finds its own applets before PATH, so nothing here needs a program of the image's.
#
# A request is one line: the session's secret, and a function below with its quoted arguments. Its answer ends, on
# both outputs, with a NUL, the secret and three digits of status.
nl='
'
trap '' HUP
unset APPLIANCE_SCRIPT

fail() { printf '%s' "$2" >&2; exit "$1"; }

# Sets $real to an absolute path with every link followed. It need not exist.
follow() {
    rest=$1/ real='' hops=0
    while [ -n "$rest" ]; do
        step=${rest%%/*} rest=${rest#*/}
        case $step in
        '' | .) ;;
        ..) real=${real%/*} ;;
        *)
            if [ -L "$real/$step" ]; then
                [ $((hops += 1)) -le 40 ] || fail 64 "it has too many links"
                target=$(readlink -n "$real/$step" && echo /) || exit
                case $target in /*) real='' ;; esac
                rest=$target$rest
            else
                [ ! -d "$real/" ] || [ -x "$real/" ] || fail 77 "Permission denied"
                real=$real/$step
            fi
            ;;
        esac
    done
    real=${real:-/}
}

resolve() { case $1 in /*) follow "$1" ;; *) follow "$HOME${1#?}" ;; esac; printf '%s' "$real"; }

unlinked() { follow "$1"; [ "$real" = "$1" ] || fail 77 "a link is in the way"; }

plain() {
    unlinked "$1"
    [ -e "$1" ] || fail 66 "there is no such file"
    [ ! -d "$1" ] || fail 64 "it is a folder"
    [ -f "$1" ] || fail 64 "it is not a plain file"
}

# Takes a folder, and the clone that the workspace began with. Says the shell for commands, and the first that there is
# of those two, the only repository in the home folder, and the home folder. Then the outermost repository around that.
survey() {
    for shell in /bin/bash /usr/bin/bash /usr/local/bin/bash /bin/sh ''; do [ ! -x "$shell" ] || break; done
    case $1 in
    '')
        if [ -n "$2" ] && [ -e "$HOME/$2/.git" ]; then set -- "$HOME/$2/.git"; else set -- "$HOME"/*/.git; fi
        if [ $# = 1 ] && [ -e "$1" ]; then follow "${1%/.git}"; else follow "$HOME"; fi
        ;;
    '~' | '~/'*) follow "$HOME${1#?}" ;;
    /*) follow "$1" ;;
    *) follow "$HOME/$1" ;;
    esac
    [ -d "$real" ] || fail 64 "it is not a folder of the workspace"
    top=$real above=$real
    while above=${above%/*} && [ -n "$above" ] && [ "$above" != "$HOME" ]; do
        [ ! -e "$above/.git" ] || top=$above
    done
    printf '%s\0' "$shell" "$real" "$top"
}

show() { plain "$1"; head -c "$2" "$1"; }

permissions() { plain "$1"; stat -c %a "$1"; }

discard() { plain "$1"; rm -f "$1"; }

# Takes a path, a size, and a mode or nothing. The content follows the request, and all of it is read whatever happens.
put() {
    head -c "$2" | {
        (replace "$@")
        status=$?
        cat >/dev/null
        exit $status
    }
}

replace() {
    mode=$3 sync=''
    unlinked "$1"
    if [ -e "$1" ]; then
        plain "$1"
        old=$(stat -c %a "$1") sync=conv=fsync
        [ $((0$old & 0222)) != 0 ] || fail 77 "it is read-only"
        mode=${mode:-$old}
        umask 077
    fi
    [ -d "${1%/*}/" ] || mkdir -p "${1%/*}" || exit
    draft=${1%/*}/.appliance-$$-$RANDOM
    trap 'rm -f "$draft"' EXIT
    dd of="$draft" bs=64k status=none $sync || exit
    [ "$(stat -c %s "$draft")" = "$2" ] || fail 1 "it was cut short"
    [ -z "$mode" ] || chmod "$mode" "$draft" || exit
    mv -fT "$draft" "$1" && trap - EXIT
}

# For each path: `-` if it is not there or lies behind a link, `l` and a link's target, `c` for a folder that cannot be
# looked into, or else `f`.
describe() {
    for path; do
        if [ ! -e "$path" ] && [ ! -L "$path" ] || ! (unlinked "${path%/*}") 2>/dev/null; then
            printf -
        elif [ -L "$path" ]; then
            printf l && readlink -n "$path"
        elif [ -d "$path" ] && ! { [ -r "$path" ] && [ -x "$path" ]; }; then
            printf c
        else
            printf f
        fi
        printf '\0'
    done
}

# Takes a folder, and tests of names. Lists what passes one, and twice each folder that cannot be looked into.
named() {
    cd "$1" && shift || exit
    find . -type d \( ! -executable -o ! -perm -400 \) -print0 -print0 -o \( "$@" \) -print0 2>/dev/null
    return 0
}

# Takes a folder, and pairs of a path in it and the target of the link that belongs there, if one does.
set_aside() {
    cd "$1" && shift && mkdir -p "$HOME/.cache/appliance" || exit
    aside=$(mktemp -d "$HOME/.cache/appliance/refused-XXXXXX") || exit
    printf '%s' "$aside"
    status=0
    while [ $# != 0 ]; do
        if [ -e "./$1" ] || [ -L "./$1" ]; then
            chmod u+w "$(dirname "./$1")"
            mkdir -p "$(dirname "$aside/$1")" && mv -T "./$1" "$aside/$1" || status=1
        fi
        [ -z "$2" ] || ln -sT -- "$2" "./$1" || status=1
        shift 2
    done
    return $status
}

# Takes a folder, the most lines, the path to search, and ripgrep's options.
search() {
    cd "$1" || exit
    most=$2 path=$3 && shift 3
    [ -e "$path" ] || fail 66 "there is no such file or folder"
    sh /.appliance/ssh/rg "$@" -- "$path" </dev/null | head -n "$most"
}

# Takes a folder, a scratch folder to make or nothing, and what `env` takes.
run() {
    cd "$1" || exit 126
    [ -z "$2" ] || mkdir -p "$2" || exit 126
    shift 2
    trap - HUP
    exec setsid env "$@" </dev/null 3<&-
}

# Ends every process that a request has started. Each one's children come to the init, and so to the next round.
sweep() {
    read -r own _ </proc/self/stat
    # One empty round proves nothing: a parent may have ended by itself just after its child was passed over.
    rounds=0 empty=0
    while [ $((empty += 1)) -le 2 ] && [ $((rounds += 1)) -le 500 ]; do
        for file in $(grep -lsE "^PPid:.($PPID|$server)\$" /proc/[0-9]*/status); do
            pid=${file#/proc/} && pid=${pid%/status}
            if [ "$pid" != $$ ] && [ "$pid" != "$own" ] && [ -d "/proc/$pid" ]; then
                empty=0
                kill -9 "$pid" || [ ! -d "/proc/$pid" ] || sudo -n /.appliance/busybox kill -9 "$pid"
            fi
        done
    done
} >/dev/null 2>&1 </dev/null

serve() {
    read -r server _ </proc/self/stat
    exec 3<&0
    IFS= read -r secret
    while IFS= read -r request && [ "${request%% *}" = "$secret" ]; do
        eval "set -- ${request#* }"
        case $1 in
        run | search | named)
            # The end of our input means that the turn was interrupted, or that the daemon has died.
            { read -r _ <&3; sweep; } >/dev/null 2>&1 &
            # The shell would say on the command's own output which signal ended it.
            { ("$@" 2>&4 4>&-); } 4>&2 2>/dev/null
            status=$?
            { kill -9 $!; wait $!; } 2>/dev/null
            sweep
            ;;
        *)
            ("$@")
            status=$?
            ;;
        esac
        printf '\0%s%03d' "$secret" $status
        printf '\0%s%03d' "$secret" $status >&2
    done
}

# Apart, so that a command which ends its own parent is still swept up.
server=$$
(serve)
sweep
