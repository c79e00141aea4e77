# /etc/profile has just reset PATH.
PATH=${APPLIANCE_PATH:-$HOME/.local/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:/.appliance/bin}
export PATH

case $- in
    *i*) echo 'Only allowed hosts can be reached from here. If something fails to connect, run: appliance why' ;;
esac
