{{- if ne .Release.Namespace "slipway-system" }}
{{- fail "install it with --namespace slipway-system --create-namespace" }}
{{- end }}
{{- $forwards := .Values.loadBalancers.enabled }}
{{- $boots := .Values.metal.enabled }}
{{- $onHost := or $forwards $boots }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: slipway
  labels: {{- include "slipway.labels" "slipway" | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels: {{- include "slipway.labels" "slipway" | nindent 6 }}
  {{- if $onHost }}
  # There may be no node for a further replica.
  strategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  {{- end }}
  template:
    metadata:
      labels: {{- include "slipway.labels" "slipway" | nindent 8 }}
    spec:
      serviceAccountName: slipway
      priorityClassName: system-cluster-critical
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      affinity: {{- include "slipway.apart" (dict "name" "slipway" "always" $onHost) | nindent 8 }}
      {{- if $onHost }}
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      volumes:
        - {name: addresses, emptyDir: {}}
        {{- if $boots }}
        - {{ merge (dict "name" "metal") (required "metal.volume must have the images" (.Values.metal.volume | default nil)) | toJson }}
        {{- end }}
      {{- end }}
      containers:
        - name: slipway
          image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - run
            - --health-address=0.0.0.0:{{ .Values.healthPort }}
            - --gateway=0.0.0.0:{{ .Values.gateway.port }}
            - --gateway-pods=app.kubernetes.io/name=slipway
            - --spares={{ .Values.spares }}
            - {{ print "--data-store=" .Values.defaultDataStore | quote }}
            - {{ print "--kine-image=" .Values.kineImage | quote }}
            {{- if .Values.etcd.enabled }}
            - --etcd=slipway-etcd
            - --etcd-members={{ .Values.etcd.members }}
            - --etcd-capacity={{ .Values.etcd.quotaBytes }}
            {{- end }}
            {{- if $forwards }}
            - --load-balancers=/run/slipway
            {{- end }}
          {{- if $onHost }}
          volumeMounts:
            - {name: addresses, mountPath: /run/slipway}
            {{- if $boots }}
            - {name: metal, mountPath: /var/cache/slipway/metal, readOnly: true}
            {{- end }}
          {{- end }}
          env: {{ toJson .Values.env }}
          resources: {{ toJson .Values.resources }}
          ports:
            - {name: health, containerPort: {{ .Values.healthPort }}}
            - {name: gateway, containerPort: {{ .Values.gateway.port }}}
          livenessProbe:
            httpGet: {path: /healthz, port: health}
            timeoutSeconds: 10
          readinessProbe:
            httpGet: {path: /readyz, port: health}
            periodSeconds: 2
            timeoutSeconds: 5
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            seccompProfile: {type: RuntimeDefault}
            {{- if $onHost }}
            # Kubernetes gives capabilities only to root.
            runAsUser: 0
            capabilities: {drop: [ALL], add: [{{ if $forwards }}NET_ADMIN, {{ end }}NET_BIND_SERVICE, NET_RAW]}
            {{- else }}
            runAsNonRoot: true
            runAsUser: 65534
            runAsGroup: 65534
            capabilities: {drop: [ALL]}
            {{- end }}
{{- with .Values.gateway.service }}
{{- $ports := list (dict "name" "gateway" "port" 443 "targetPort" "gateway") }}
---
apiVersion: v1
kind: Service
metadata:
  name: slipway-gateway
spec: {{ merge (deepCopy .) (dict "ports" $ports "selector" (include "slipway.labels" "slipway" | fromYaml)) | toJson }}
{{- end }}
---
{{ include "slipway.budget" "slipway" }}
