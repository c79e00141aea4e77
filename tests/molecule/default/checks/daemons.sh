status() { awk -v key="$2:" '$1 == key {print $2}' "/proc/$1/status"; }
for name in attach chat control audit archive upkeep forward dns egress git model packages frontdoor; do
    pid=$(appliance-daemons ctl daemons pid $name)
    echo "$name $(ps -o user:20=,group:20= -p "$pid" | xargs) $(status "$pid" CapPrm) $(status "$pid" NoNewPrivs)"
done
pid=$(appliance-daemons ctl hostd pid hostd)
echo "hostd $(ps -o user= -p "$pid") $(status "$pid" NoNewPrivs)"
# KILL, SETGID and SETUID.
echo "supervisord $(status "$(appliance-daemons ctl daemons pid)" CapBnd)"
systemd-analyze security --threshold=30 appliance.service > /dev/null
systemctl is-enabled appliance.service appliance-hostd.service appliance-inbound.service
