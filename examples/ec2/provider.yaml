# For the management API. Put in your own region, ids and names.
apiVersion: slipway.dev/v1alpha1
kind: Provider
metadata: {name: ec2}
spec:
  limits: {cpu: 256}
  ec2:
    region: us-east-1
    credentialsSecret: aws
    allow:
      subnets: [subnet-0aaaaaaaaaaaaaaaa, subnet-0bbbbbbbbbbbbbbbb]
      securityGroups: [nodes]
      roles: [nodes]
      podRanges: [10.240.0.0/12]
    routeTables: [rtb-0aaaaaaaaaaaaaaaa]
