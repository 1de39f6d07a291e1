#!/bin/sh
# What cloud-init asks of netplan before the network is up, without two starts of Python and a reload of systemd.
case $* in
generate) exec /usr/libexec/netplan/generate ;;
# The only feature that cloud-init looks for.
info) echo 'netplan.io: {features: [ipv6-mtu]}' ;;
*) exec /usr/sbin/netplan "$@" ;;
esac
