#!/bin/sh
# Makes ./root ready to boot, and leaves GRUB's images in its /slipway-build.
set -eu
umask 022
hostname localhost

mount --bind root root
mount -t proc proc root/proc
mount -t sysfs -o ro sysfs root/sys
mount -t tmpfs -o mode=755 tmpfs root/run
mount -t tmpfs -o mode=755 tmpfs root/dev
cp -R --preserve=mode /dev/null /dev/random /dev/urandom /dev/zero root/dev
ln -s /proc/self/fd root/dev/fd

inside() {
  chroot root "$@"
}

make_initramfs() {
  for kernel in root/usr/lib/modules/*; do
    version=${kernel##*/}
    inside update-initramfs -c -k "$version"
    inside linux-update-symlinks install "$version" "/boot/vmlinuz-$version"
  done
}

# make_grub PLATFORM FILE MODULE...
make_grub() {
  platform=$1 file=$2
  shift 2
  inside grub-mkimage --format="$platform" --output="/slipway-build/$file" --prefix=/boot/grub \
    --config=/slipway-build/grub-early.cfg part_gpt ext2 search_fs_uuid normal linux "$@"
}

# Done here, so that no machine spends its first boot unpacking them.
import_images() {
  chroot root containerd --config /dev/null --log-level error &
  daemon=$!
  inside ctr --connect-timeout 60s version >/dev/null 2>&1 || inside ctr version
  for archive in root/slipway-build/images/*; do
    before=$(inside ctr --namespace slipway images list)
    if ! inside ctr --namespace slipway images import --no-unpack - <"$archive" ||
      [ "$(inside ctr --namespace slipway images list)" = "$before" ]; then
      echo "${archive##*/} is not an uncompressed OCI or Docker archive with a named image that no other has" >&2
      exit 1
    fi
  done
  inside ctr --namespace slipway images list --quiet >root/var/lib/containerd/slipway-images
  inside slipway-restore-images
  kill "$daemon"
  wait "$daemon"
}

choose_units() {
  inside systemctl --quiet enable systemd-networkd.service slipway-restore-images.timer
  # cloud.cfg leaves nothing for cloud-config.service, and containerd loads its own AppArmor profile.
  inside systemctl --quiet mask cloud-config.service apparmor.service apt-daily.timer apt-daily-upgrade.timer \
    dpkg-db-backup.timer e2scrub_all.timer e2scrub_reap.service modprobe@dm_mod.service modprobe@drm.service modprobe@loop.service
  inside systemctl --quiet set-default multi-user.target

  # Generators run at every reload. cloud-init's could miss a config drive that is slow to appear, and gpt-auto would
  # turn on any swap that it found.
  mkdir -p root/etc/systemd/system-generators
  for generator in cloud-init systemd-cryptsetup systemd-gpt-auto systemd-hibernate-resume systemd-integritysetup \
    systemd-rc-local systemd-run systemd-system-update systemd-sysv systemd-veritysetup; do
    ln -s /dev/null "root/etc/systemd/system-generators/$generator-generator"
  done
  inside systemctl --quiet add-wants multi-user.target cloud-init.target
}

# What is the build host's, or must differ between machines.
forget() {
  rm -rf root/etc/apt/sources.list root/etc/apt/sources.list.d/* root/etc/apt/apt.conf.d/*mmdebstrap \
    root/etc/dpkg/dpkg.cfg.d/*mmdebstrap root/etc/ssh/ssh_host_* root/var/lib/dbus/machine-id \
    root/var/lib/systemd/random-seed root/var/cache/debconf/*-old root/var/lib/dpkg/*-old
  find root/var/log -type f -delete
  : >root/etc/machine-id
  echo localhost >root/etc/hostname
  ln -sf ../run/systemd/resolve/stub-resolv.conf root/etc/resolv.conf
}

make_initramfs &
initramfs=$!
make_grub i386-pc core.img biosdisk
make_grub x86_64-efi BOOTX64.EFI efi_gop
cp root/usr/lib/grub/i386-pc/boot.img root/slipway-build
import_images
wait "$initramfs"
choose_units
forget
