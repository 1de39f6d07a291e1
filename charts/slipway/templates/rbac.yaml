apiVersion: v1
kind: ServiceAccount
metadata:
  name: slipway
  annotations: {{ toJson .Values.serviceAccountAnnotations }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: slipway
rules:
  # It installs its own kinds, and the policies that guard them.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames:
      - addresspools.slipway.dev
      - backupstores.slipway.dev
      - clusters.slipway.dev
      - machines.slipway.dev
      - providers.slipway.dev
      - sites.slipway.dev
      - usages.slipway.dev
      - workspaces.slipway.dev
      - locations.scheduling.kcp.io
      - placements.scheduling.kcp.io
      - baremetaldiscoveries.baremetal.com.rmb938
      - baremetalendpoints.baremetal.com.rmb938
      - baremetalhardwares.baremetal.com.rmb938
      - baremetalinstances.baremetal.com.rmb938
      - baremetalnetworks.baremetal.com.rmb938
      - datastores.kamaji.clastix.io
      - tenantcontrolplanes.kamaji.clastix.io
    verbs: [get, list, watch, create, patch]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingadmissionpolicies, validatingadmissionpolicybindings]
    resourceNames: [deletion-policy.slipway.dev, members.slipway.dev]
    verbs: [get, create, patch]

  - apiGroups: [slipway.dev]
    resources: [workspaces]
    verbs: [get, list, watch, patch, delete]
  # It can give a workspace's members only rights that it has.
  - apiGroups: [slipway.dev, scheduling.kcp.io]
    resources: [clusters, placements]
    verbs: [get, list, watch, create, update, patch, delete]
  - apiGroups: [""]
    resources: [events]
    verbs: [list, watch]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [roles, rolebindings]
    verbs: [list, watch]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [roles, rolebindings]
    resourceNames: [slipway-members]
    verbs: [create, patch, delete]
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get, list, watch, create, delete]
  - apiGroups: [scheduling.kcp.io]
    resources: [locations]
    verbs: [get, list, watch, create, patch]
  - apiGroups: [scheduling.kcp.io]
    resources: [locations/status, placements/status]
    verbs: [update]
  - apiGroups: [slipway.dev]
    resources: [backupstores]
    verbs: [get]
  - apiGroups: [slipway.dev]
    resources: [addresspools, providers, sites]
    verbs: [get, list, watch, create, patch]
  - apiGroups: [slipway.dev]
    resources: [addresspools/status, clusters/status, clusters/finalizers, providers/status, sites/status, workspaces/status]
    verbs: [update, patch]
  - apiGroups: [kamaji.clastix.io]
    resources: [datastores]
    verbs: [get, list, watch, create, patch]
  - apiGroups: [kamaji.clastix.io]
    resources: [tenantcontrolplanes]
    verbs: [get, list, watch, patch]
  - apiGroups: [kamaji.clastix.io]
    resources: [datastores/status, tenantcontrolplanes/status, tenantcontrolplanes/finalizers]
    verbs: [update]

  - apiGroups: [baremetal.com.rmb938]
    resources: [baremetalhardwares, baremetalnetworks]
    verbs: [get, list, watch, patch]
  - apiGroups: [baremetal.com.rmb938]
    resources: [baremetaldiscoveries]
    verbs: [get, list, watch, create, patch]
  - apiGroups: [baremetal.com.rmb938]
    resources: [baremetalendpoints, baremetalinstances]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [baremetal.com.rmb938]
    resources:
      [baremetaldiscoveries/status, baremetalendpoints/status, baremetalhardwares/status, baremetalinstances/status]
    verbs: [update]

  # A control plane's objects are in its own namespace, which may be any.
  - apiGroups: [""]
    resources: [secrets, services]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [get, list, watch, create, update, patch, delete]
  - apiGroups: [networking.k8s.io]
    resources: [ingresses]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [gateway.networking.k8s.io]
    resources: [tlsroutes]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  - apiGroups: ["", events.k8s.io]
    resources: [events]
    verbs: [create, patch]

  # It stands back while Kamaji runs.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [kamaji.clastix.io, 799b98bc.clastix.io]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: slipway
rules:
  - apiGroups: [slipway.dev]
    resources: [machines, machines/status, usages]
    verbs: [get, list, watch, create, update, patch, delete]
  - apiGroups: [kamaji.clastix.io]
    resources: [tenantcontrolplanes]
    verbs: [create, delete]
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, list, watch, create, update, patch, delete]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [slipway-etcd-admin, slipway-etcd-members]
    verbs: [update]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, create, update]
{{- range list "ClusterRole" "Role" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ . }}Binding
metadata:
  name: slipway
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ . }}, name: slipway}
subjects: [{kind: ServiceAccount, namespace: slipway-system, name: slipway}]
{{- end }}
