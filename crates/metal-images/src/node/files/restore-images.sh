#!/bin/sh
# Gives the kubelet those images of the namespace `slipway` that it lacks. The two share the layers' archives.
# No registry has them, and Debian 12's containerd ignores the label that keeps the kubelet from collecting them.
set -euf
kept=$(cat /var/lib/containerd/slipway-images)
present=$(ctr --namespace k8s.io images list --quiet)
for image in $kept; do
  if ! echo "$present" | grep -qxF -- "$image"; then
    ctr --namespace slipway images export - "$image" | ctr --namespace k8s.io images import -
    ctr --namespace k8s.io images label "$image" io.cri-containerd.pinned=pinned >/dev/null
  fi
done
