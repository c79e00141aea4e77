# The service users' ids differ from host to host.
names=$(getent passwd | awk -F: '/^appliance-/ {printf "s/owner %s /owner %s /;", $3, $1}')
for family in iptables ip6tables; do
    for table in raw nat mangle filter; do
        echo "# $family $table"
        $family-legacy -t $table -S | sed "$names"
    done
done
echo "forwarding: $(cat /proc/sys/net/ipv4/ip_forward)"
