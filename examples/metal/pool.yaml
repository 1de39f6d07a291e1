apiVersion: slipway.dev/v1alpha1
kind: MetalNodeClass
metadata: {name: metal}
spec: {}
---
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: metal}
spec:
  template:
    spec:
      nodeClassRef: {group: slipway.dev, kind: MetalNodeClass, name: metal}
      requirements: []
      expireAfter: Never
  # A server takes a long time to come back.
  disruption: {consolidateAfter: 30m}
