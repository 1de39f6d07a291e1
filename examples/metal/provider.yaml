# Slipway is the DHCP server of the link eth1, whose address is 192.0.2.1/24.
apiVersion: slipway.dev/v1alpha1
kind: Provider
metadata: {name: metal}
spec:
  metal:
    interfaces: [eth1]
    dhcp: Server
    subnets:
      - {cidr: 192.0.2.0/24, start: 192.0.2.200, end: 192.0.2.250}
    namespaces: [default]
