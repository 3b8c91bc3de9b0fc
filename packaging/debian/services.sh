# Shared by the maintainer scripts. build-deb copies it into each, since preinst and postrm run
# while the package's files are absent.
stopped_for_upgrade=/run/queued-upgrade

running_units() {
    [ -d /run/systemd/system ] || return 0
    systemctl list-units --plain --no-legend --state=active,activating,reloading \
        queued.service queued-web.service 'queued@*.service' | cut -d' ' -f1
}

# Prints the units on stdin for which policy-rc.d allows the action $1. deb-systemd-invoke asks it
# too, but would not start a disabled unit that was running before the upgrade.
allowed_to() {
    while read -r unit; do
        answer=0
        [ ! -x /usr/sbin/policy-rc.d ] || /usr/sbin/policy-rc.d "$unit" "$1" </dev/null >&2 || answer=$?
        if [ "$answer" = 101 ]; then
            echo "policy-rc.d does not allow the package to $1 $unit." >&2
        else
            printf '%s\n' "$unit"
        fi
    done
}

start_stopped_units() {
    [ -e "$stopped_for_upgrade" ] || return 0
    allowed_to start <"$stopped_for_upgrade" | xargs -r -d '\n' systemctl start || true
    rm "$stopped_for_upgrade"
}
