#!/bin/sh
set -eu
mkdir -p /etc/containerd /etc/cni/net.d /etc/kubernetes/kubelet.conf.d

# containerd keeps its settings, and fills in the template once the Node has a pod range.
settings=$(containerd config dump)
printf '%s\n' "$settings" |
  sed -e '/^imports = /d' -e 's|conf_template = .*|conf_template = "/etc/slipway/cni.template"|' \
    >/etc/containerd/config.toml

flags="--hostname-override=$(cat /var/lib/cloud/data/instance-id)"
if grep -q 'SystemdCgroup = true' /etc/containerd/config.toml; then
  flags="$flags --cgroup-driver=systemd"
fi
# Pods cannot reach the stub of systemd-resolved.
if [ -e /run/systemd/resolve/resolv.conf ]; then
  flags="$flags --resolv-conf=/run/systemd/resolve/resolv.conf"
fi
echo "MACHINE_FLAGS=\"$flags\"" >/etc/slipway/kubelet.env

systemctl daemon-reload
systemctl enable containerd.service kubelet.service
systemctl restart containerd.service
systemctl restart kubelet.service
