#!/bin/sh
# Mounts the kernel's file systems and loads drivers. Ends once a network card has an address.
export PATH=/sbin:/bin
/bin/busybox mkdir -p /dev /proc /run /sys /tmp
/bin/busybox mount -t proc proc /proc
/bin/busybox --install -s /bin
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev
mount -t tmpfs -o mode=755 tmpfs /run

# A driver can bring a bus, whose devices need drivers in turn.
load_drivers() {
  while sort -u /sys/bus/*/devices/*/modalias >/run/devices 2>/dev/null; ! cmp -s /run/devices /run/devices.seen; do
    mv /run/devices /run/devices.seen
    tr '\n' '\0' </run/devices.seen | xargs -0 modprobe -a -q
  done
}

# The address of the card that the machine booted from, if the boot loader gave it.
wanted=$(tr ' ' '\n' </proc/cmdline | sed -n '/^BOOTIF=01-/{s///;y/ABCDEF-/abcdef:/;p;q}')

start_cards() {
  for card in /sys/class/net/*; do
    name=${card##*/}
    if [ -e "$card/device" ] && [ ! -e "/run/started.$name" ] && read -r address <"$card/address" &&
      [ "${wanted:-$address}" = "$address" ] && ip link set dev "$name" up; then
      : >"/run/started.$name"
      # It asks until it is answered, however long the link or the switch takes, and stays to renew.
      udhcpc -f -i "$name" -s /sbin/apply-lease -t 5 -T 2 -A 1 -O mtu -O search -O staticroutes >/dev/null 2>&1 &
    fi
  done
}

ip link set dev lo up
round=0
until [ -e /run/leased ]; do
  if [ $((round % 20)) = 0 ]; then
    load_drivers
    start_cards
  fi
  round=$((round + 1))
  if [ $((round % 150)) = 0 ]; then
    set -- /run/started.*
    if [ -e "$1" ]; then
      echo "slipway: waiting for a link and an answer from DHCP on ${wanted:-any network card}"
    else
      echo "slipway: no network card${wanted:+ with the address $wanted} works; it may need firmware"
    fi
  fi
  sleep 0.1
done
# For disks that have appeared meanwhile.
load_drivers
