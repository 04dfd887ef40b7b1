{{- range $name, $_ := include "skerry.services" . | fromYaml }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "skerry.name" $ }}-{{ $name }}
  labels: {{- include "skerry.labels" $ | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "skerry.pods" (list $ $name) | nindent 6 }}
{{- end }}
