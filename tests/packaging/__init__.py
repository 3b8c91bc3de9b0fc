"""Tries the package, the units, the sandbox, upgrades and the manual's deployments on systemd.

`sudo make test-system` builds the package, and boots Debian 12 in a throw-away `systemd-nspawn`
container. The first run builds the container's tree in /var/tmp/systemd-box, or in $BOX_DIR.
"""
