# For a cluster.
apiVersion: slipway.dev/v1alpha1
kind: NutanixNodeClass
metadata: {name: nutanix}
spec:
  image: kubernetes-1.34
  subnets: [nodes]
  shapes:
    - {name: small, cpu: 2, memory: 4Gi, pricePerHour: 0.04}
    - {name: medium, cpu: 4, memory: 16Gi, pricePerHour: 0.1}
    - {name: large, cpu: 16, memory: 64Gi, pricePerHour: 0.38}
---
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: nutanix}
spec:
  template:
    spec:
      nodeClassRef: {group: slipway.dev, kind: NutanixNodeClass, name: nutanix}
      requirements: []
