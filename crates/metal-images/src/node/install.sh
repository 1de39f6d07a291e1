#!/bin/sh
# Installs the packages $2 of the suite $1 from ./repository into ./root, and lays ./files over them.
set -eu
umask 022
hostname localhost

# mmdebstrap looks for the essential packages in the suite alone.
cat >repository/Release <<END
Suite: $1
Codename: $1
Date: $(date -Ru)
SHA256:
 $(sha256sum <repository/Packages | cut -d' ' -f1) $(wc -c <repository/Packages) Packages
END

# A path that needs no quoting in a source of apt's, and that its own user can read.
chmod -R a+rX repository
mount --bind repository /mnt

# The initramfs is made later, once its settings are there.
INITRD=No mmdebstrap --mode=root --variant=essential --include="$2" \
  --hook-dir=/usr/share/mmdebstrap/hooks/merged-usr \
  --dpkgopt=files/etc/dpkg/dpkg.cfg.d/slipway --dpkgopt=force-unsafe-io \
  "$1" root 'deb [trusted=yes] copy:///mnt ./' 2>&1

chmod -R go=u-w files
cp -R files/. root
