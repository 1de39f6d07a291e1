# The addresses of installed systems.
apiVersion: baremetal.com.rmb938/v1alpha1
kind: BareMetalNetwork
metadata: {name: rack}
spec:
  cidr: 192.0.2.0/24
  start: 192.0.2.10
  end: 192.0.2.199
  gateway: 192.0.2.254
  nameservers: [192.0.2.253]
---
# One server. With canProvision, Slipway may switch it off, and overwrite every disk in it.
apiVersion: baremetal.com.rmb938/v1alpha1
kind: BareMetalHardware
metadata: {name: server-1}
spec:
  systemUUID: 4c4c4544-0042-3510-8052-b4c04f4d3732
  canProvision: true
  rootDisk: {rotational: false, minSize: 100Gi}
  nics:
    - name: eth0
      primary: true
      networkRef: {group: baremetal.com.rmb938, kind: BareMetalNetwork, name: rack}
  bmc: {address: "ipmi://198.51.100.11", credentialsSecret: bmc}
