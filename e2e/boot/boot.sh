#!/bin/sh
# What an image's units do at boot. The outcome goes to /booted.
systemctl restart containerd.service
outcome='done'
# In place of a registry to pull from.
for image in /*.tar; do
  [ ! -e "$image" ] || ctr --namespace=k8s.io images import "$image" || outcome="$image cannot be imported"
done
for stage in 'init --local' 'init' 'modules --mode=config' 'modules --mode=final'; do
  # shellcheck disable=SC2086
  PYTHONPATH=/opt/cloud-init/usr/lib/python3/dist-packages /usr/bin/python3 /opt/cloud-init/usr/bin/cloud-init $stage ||
    outcome="cloud-init $stage failed"
done
echo "$outcome" >/booted
exec sleep infinity
