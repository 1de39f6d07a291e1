{{- define "slipway.labels" -}}
app.kubernetes.io/name: {{ . }}
{{- end }}

{{/* Keeps the pods of one name on different nodes: always, or where there are enough. */}}
{{- define "slipway.apart" -}}
{{- $term := dict "topologyKey" "kubernetes.io/hostname" "labelSelector" (dict "matchLabels" (include "slipway.labels" .name | fromYaml)) -}}
podAntiAffinity:
  {{- if .always }}
  requiredDuringSchedulingIgnoredDuringExecution: [{{ toJson $term }}]
  {{- else }}
  preferredDuringSchedulingIgnoredDuringExecution: [{weight: 100, podAffinityTerm: {{ toJson $term }}}]
  {{- end }}
{{- end }}

{{- define "slipway.budget" -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ . }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "slipway.labels" . | nindent 6 }}
{{- end }}
