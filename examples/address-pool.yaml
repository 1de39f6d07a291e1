# Apply this in the management API, with your own interface and addresses that nothing else on its network uses.
# New Services of type LoadBalancer then get their addresses from it. See docs/load-balancers.md.
apiVersion: slipway.dev/v1alpha1
kind: AddressPool
metadata: {name: lan}
spec:
  interface: eth0
  addresses:
    - 192.0.2.200-192.0.2.249
    - 2001:db8::200/120
