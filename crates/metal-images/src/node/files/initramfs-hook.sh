#!/bin/sh
# Unlike the modules in /etc/initramfs-tools/modules, these are loaded only if the machine has their devices.
[ "${1:-}" != prereqs ] || exit 0
# shellcheck source=/dev/null
. /usr/share/initramfs-tools/hook-functions
# A config drive may be a CD, which must be there by the time that cloud-init looks.
# shellcheck disable=SC2046
manual_add_modules ext4 sr_mod $(cat /etc/initramfs-tools/storage-drivers)
