apiVersion: slipway.dev/v1alpha1
kind: BackupStore
metadata:
  name: default
spec:
  directory: /var/backups
---
apiVersion: slipway.dev/v1alpha1
kind: Cluster
metadata:
  name: team-a
spec:
  backups: {schedule: "0 3 * * *", keep: 7}
