listeners() { "$@" ss --no-header --listening --numeric --tcp --udp | awk '{print $1, $5}' | sort --unique; }
echo "host:"
listeners env
echo "organisation:"
listeners nsenter --net="$(echo /run/appliance/networks/*)"
