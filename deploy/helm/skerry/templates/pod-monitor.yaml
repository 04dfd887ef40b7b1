{{- if .Values.podMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "skerry.name" . }}
  labels:
    {{- merge (dict) .Values.podMonitor.labels (include "skerry.labels" . | fromYaml) | toYaml | nindent 4 }}
spec:
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels: {{- include "skerry.selector" . | nindent 6 }}
  podMetricsEndpoints:
    - {port: telemetry, path: /metrics, interval: {{ .Values.podMonitor.interval }}}
{{- end }}
