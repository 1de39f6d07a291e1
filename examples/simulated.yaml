# Apply it to a cluster, to see what 200 pods would need. Nothing really runs, and it needs no root.
apiVersion: slipway.dev/v1alpha1
kind: SimulatedNodeClass
metadata: {name: rehearsal}
spec:
  bootDelay: {min: 2s, max: 10s}
  soldOut:
    - {zone: us-east-1a, capacityType: spot}
---
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: rehearsal}
spec:
  template:
    spec:
      nodeClassRef: {group: slipway.dev, kind: SimulatedNodeClass, name: rehearsal}
      requirements:
        - {key: karpenter.sh/capacity-type, operator: In, values: [spot, on-demand]}
      # Keeps pods that should really run off these nodes.
      taints: [{key: rehearsal, effect: NoSchedule}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: rehearsal}
spec:
  replicas: 200
  selector: {matchLabels: {app: rehearsal}}
  template:
    metadata: {labels: {app: rehearsal}}
    spec:
      nodeSelector: {slipway.dev/simulated: "true"}
      tolerations: [{key: rehearsal}]
      containers:
        - name: app
          image: slipway.invalid/busybox:1
          resources: {requests: {cpu: 500m, memory: 1Gi}}
