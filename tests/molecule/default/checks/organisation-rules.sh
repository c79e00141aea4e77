for family in iptables ip6tables; do
    for table in raw nat mangle filter; do
        echo "# $family $table"
        nsenter --net="$(echo /run/appliance/networks/*)" $family-legacy -t $table -S
    done
done
