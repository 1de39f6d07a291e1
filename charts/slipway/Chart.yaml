apiVersion: v2
name: slipway
description: Kubernetes clusters as a service
type: application
version: 0.1.0
appVersion: 0.1.0
# kine runs as a sidecar, and a policy guards deletions.
kubeVersion: ">=1.30.0-0"
