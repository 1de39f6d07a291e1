#!/bin/sh
set -eu
mkdir -p /etc/containerd /etc/cni/net.d /etc/kubernetes/kubelet.conf.d

# containerd keeps its settings, and fills in the template once the Node has a pod range.
template=/etc/slipway/cni.template edit=
if [ -e $template ]; then
  # Pods leave room for VXLAN, and use no jumbo frames, which another site may not carry.
  mtu=1500
  while read -r link destination _; do
    [ "$destination" = 00000000 ] && read -r own <"/sys/class/net/$link/mtu" && mtu=$((own < mtu ? own : mtu))
  done </proc/net/route
  sed -i "s/@MTU@/$((mtu - 50))/" $template
  edit="s|conf_template = .*|conf_template = \"$template\"|"
fi
settings=$(containerd config dump)
printf '%s\n' "$settings" | sed -e '/^imports = /d' -e "$edit" >/etc/containerd/config.toml

name=/etc/slipway/node-name
[ -e $name ] || name=/var/lib/cloud/data/instance-id
flags="--hostname-override=$(cat $name)"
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
