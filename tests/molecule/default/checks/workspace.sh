# The inventory opens no private range, so the lab's mirrors work only because the installer found them.
appliance ws exec demo -- bash -lec '
    cat ~/note
    echo "$(id -un) $PATH"
    quietly() { "$@" > /tmp/output 2>&1 || { cat /tmp/output; exit 1; }; }
    quietly pip install six
    python3 -c "import six; print(six.__name__)"
    quietly python3 -m venv /tmp/venv
    quietly /tmp/venv/bin/pip install six
    quietly npm install is-number
    node -p "require(\"is-number\")(7)"
    quietly npm install --global is-number
    ls ~/.local/lib/node_modules
    quietly sudo apt-get install hello
    hello
    command -v git git-lfs gh curl cc tmux /usr/lib/openssh/sftp-server
    echo "host keys and machine id:" $(find /etc/ssh/ /etc/machine-id -name "ssh_host_*" -o -name machine-id -size +0)
' < /dev/null
appliance audit verify > /dev/null
