# A team whose clusters run in the EU. Apply this in the management API, and again once the homes have been made:
# `slipway kubectl -- apply -f examples/workspaces.yaml`.
apiVersion: slipway.dev/v1alpha1
kind: Workspace
metadata: {name: shop}
spec:
  quota: {clusters: 20, cpu: 256, memory: 1Ti}
---
apiVersion: slipway.dev/v1alpha1
kind: Workspace
metadata: {name: dev, namespace: ws-shop}
spec:
  members: {users: [alice], groups: [shop-developers]}
  maxTTL: 72h
  quota: {clusters: 5}
---
apiVersion: scheduling.kcp.io/v1alpha1
kind: Location
metadata: {name: eu, labels: {area: eu}}
spec:
  resource: {group: workload.kcp.io, version: v1alpha1, resource: synctargets}
  instanceSelector: {matchLabels: {area: eu}}
---
apiVersion: scheduling.kcp.io/v1alpha1
kind: Placement
metadata: {name: eu, namespace: ws-shop}
spec:
  locationResource: {group: workload.kcp.io, version: v1alpha1, resource: synctargets}
  locationWorkspace: root
  locationSelectors: [{matchLabels: {area: eu}}]
  spreadOver: topology.kubernetes.io/region
