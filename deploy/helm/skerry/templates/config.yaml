{{- with .Values.config.text }}
{{- /* A Secret, since a backend's entry may hold its key. */}}
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "skerry.name" $ }}-config
  labels: {{- include "skerry.labels" $ | nindent 4 }}
data:
  config.yml: {{ b64enc . | quote }}
{{- end }}
