{{- if .Values.etcd.enabled }}
{{- $domain := "slipway-etcd.slipway-system.svc" }}
{{- $members := list }}
{{- range until (int .Values.etcd.members) }}
{{- $members = append $members (printf "slipway-etcd-%d=https://slipway-etcd-%d.%s:2380" . . $domain) }}
{{- end }}
apiVersion: v1
kind: Service
metadata:
  name: slipway-etcd
spec:
  clusterIP: None
  # Members must find each other before any is ready.
  publishNotReadyAddresses: true
  selector: {{- include "slipway.labels" "slipway-etcd" | nindent 4 }}
  ports: [{name: client, port: 2379}, {name: peer, port: 2380}, {name: metrics, port: 2381}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: slipway-etcd
  labels: {{- include "slipway.labels" "slipway-etcd" | nindent 4 }}
spec:
  serviceName: slipway-etcd
  replicas: {{ .Values.etcd.members }}
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- include "slipway.labels" "slipway-etcd" | nindent 6 }}
  template:
    metadata:
      labels: {{- include "slipway.labels" "slipway-etcd" | nindent 8 }}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      priorityClassName: system-cluster-critical
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson .Values.etcd.nodeSelector }}
      tolerations: {{ toJson .Values.etcd.tolerations }}
      affinity: {{- include "slipway.apart" (dict "name" "slipway-etcd") | nindent 8 }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65534
        runAsGroup: 65534
        fsGroup: 65534
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: etcd
          image: {{ .Values.etcd.image | quote }}
          command:
            - etcd
            - --name=$(NAME)
            - --data-dir=/var/lib/etcd/data
            - --listen-client-urls=https://0.0.0.0:2379
            - --listen-peer-urls=https://0.0.0.0:2380
            - --listen-metrics-urls=http://0.0.0.0:2381
            - --advertise-client-urls=https://$(NAME).{{ $domain }}:2379
            - --initial-advertise-peer-urls=https://$(NAME).{{ $domain }}:2380
            - --initial-cluster={{ join "," $members }}
            {{- range list "" "peer-" }}
            - --{{ . }}cert-file=/etc/etcd/member.crt
            - --{{ . }}key-file=/etc/etcd/member.key
            - --{{ . }}trusted-ca-file=/etc/etcd/ca.crt
            - --{{ . }}client-cert-auth
            {{- end }}
            # Control planes have certificates of the same authority.
            - --peer-cert-allowed-cn=etcd
            - --enable-grpc-gateway=false
            - --pre-vote
            - --auto-compaction-retention=5m
            - --snapshot-count=10000
            - --quota-backend-bytes={{ .Values.etcd.quotaBytes }}
          env: [{name: NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}]
          resources: {{ toJson .Values.etcd.resources }}
          readinessProbe:
            httpGet: {path: /health, port: 2381}
            periodSeconds: 3
            timeoutSeconds: 5
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /var/lib/etcd}
            - {name: keys, mountPath: /etc/etcd, readOnly: true}
      # Slipway makes and renews it.
      volumes: [{name: keys, secret: {secretName: slipway-etcd-members, defaultMode: 0440}}]
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.etcd.storage.className }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests:
            storage: {{ .Values.etcd.storage.size | quote }}
---
{{ include "slipway.budget" "slipway-etcd" }}
{{- end }}
