apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "skerry.name" . }}
  labels: {{- include "skerry.labels" . | nindent 4 }}
automountServiceAccountToken: false
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "skerry.name" . }}-clouds
  labels: {{- include "skerry.labels" . | nindent 4 }}
  {{- with .Values.cloudCredentials.serviceAccountAnnotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
automountServiceAccountToken: false
