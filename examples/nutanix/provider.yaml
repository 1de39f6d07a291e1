# For the management API. Put in your own address, fingerprint and names.
apiVersion: slipway.dev/v1alpha1
kind: Provider
metadata: {name: nutanix}
spec:
  limits: {cpu: 256, memory: 1Ti}
  nutanix:
    address: prism.example
    credentialsSecret: nutanix-creds
    certificateSHA256: "0000000000000000000000000000000000000000000000000000000000000000"
    subnets: [nodes]
    images: [kubernetes-*]
