# Makes the image `base` from a workspace's own files: a shell, python, pip, git and curl. It trusts no CA and knows
# no mirror, like an image from elsewhere.
set -eu
programs=$(readlink -f $(which sh cat ls id sleep python3 git curl) /usr/lib/git-core/git-remote-http)
{
    echo $programs /usr/bin/sh /usr/bin/python3 /usr/bin/pip /usr/lib/git-core/git /usr/lib/git-core/git-remote-https
    echo /usr/lib/python3.*/ /usr/lib/python3/dist-packages/pip* /etc/passwd /etc/group /etc/nsswitch.conf
    for library in $(ldd $programs /usr/lib/python3.*/lib-dynload/*.so | grep -oP '\s\K/\S+' | sort -u); do
        echo "$(readlink -f "$(dirname "$library")")/$(basename "$library")" "$(readlink -f "$library")"
    done
    echo /bin /lib $(ls -d /lib64 2>/dev/null)
} | tr ' ' '\n' | sort -u >/tmp/base.list
tar -c --exclude 'config-3*' --exclude EXTERNALLY-MANAGED -T /tmp/base.list --no-recursion /tmp 2>/dev/null |
    docker import --quiet --change 'ENV PATH=/usr/bin' - base
