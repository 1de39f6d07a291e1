#!/bin/sh
# What kubeadm's packages and a network add-on would put on a machine, and then the join.
set -eu
cat >/etc/systemd/system/kubelet.service <<'END'
[Service]
EnvironmentFile=/var/lib/kubelet/kubeadm-flags.env
ExecStart=/opt/slipway/bin/kubelet --bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf \
  --kubeconfig=/etc/kubernetes/kubelet.conf --config=/var/lib/kubelet/config.yaml \
  --config-dir=/etc/kubernetes/kubelet.conf.d $KUBELET_KUBEADM_ARGS
END
cat >/etc/cni/net.d/pods.conflist <<'END'
{"cniVersion": "1.0.0", "name": "pods", "plugins": [
  {"type": "ptp", "ipam": {"type": "host-local", "subnet": "10.244.0.0/24", "routes": [{"dst": "0.0.0.0/0"}]}}]}
END
nft -f - <<'END'
table ip pods {
  chain out {
    type nat hook postrouting priority srcnat; ip saddr 10.244.0.0/16 ip daddr != 10.244.0.0/16 masquerade
  }
}
END
# kube-proxy mounts the kernel's modules, and /usr cannot be written.
mkdir -p /run/lib/modules
[ -d /lib/modules ] || mount -t overlay -o lowerdir=/run/lib:/usr/lib overlay /usr/lib
echo 1 >/proc/sys/net/ipv4/ip_forward
# The kernel is the host's, and need not show its configuration.
@JOIN@ --ignore-preflight-errors=SystemVerification
