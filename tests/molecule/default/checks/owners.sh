cd /var/lib/appliance
stat --format '%a %U:%G %n' . acme audit chat checkpoints control credentials git images index keys model packages pool pool.img \
    /etc/appliance/{config.json,ca-bundle.crt} /opt/appliance/tools{,/bin,/bin/appliance,/init,/editor/bin/node} \
    /opt/appliance/assets/xterm/{xterm.js,LICENSE} /run/appliance{,/acme,/attach,/audit,/control,/frontdoor} \
    /run/appliance/supervisor /var/log/appliance
echo "secrets: $(find credentials keys -type f -printf '%m %u:%g\n' | sort --unique)"
echo "not root's alone:" $(find /opt/appliance /etc/appliance ! -type l \( ! -user root -o -perm /022 \))
# The credential is found in its store, which shows that the search works, and nowhere else.
# The brackets keep this script, which Ansible logs, from matching.
journalctl > /tmp/journal
grep -rl --devices=skip --exclude-dir=images --exclude-dir=pool --exclude=pool.img 'LAB[S]ECRET' \
    /var/lib/appliance /etc /var/log /tmp /home /root/.[a-z]* | cut -d/ -f1-5 | sed 's/^/the credential is in /'
