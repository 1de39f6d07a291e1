# A control plane for nodes that you join yourself. Under `slipway run`, it needs a load balancer.
apiVersion: kamaji.clastix.io/v1alpha1
kind: TenantControlPlane
metadata:
  name: team-a
spec:
  controlPlane:
    service:
      serviceType: LoadBalancer
  kubernetes:
    version: v1.34.3
    kubelet: {}
  addons:
    coreDNS: {}
    kubeProxy: {}
    konnectivity: {}
