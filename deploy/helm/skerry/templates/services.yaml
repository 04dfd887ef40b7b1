apiVersion: v1
kind: Service
metadata:
  name: {{ include "skerry.name" . }}
  labels: {{- include "skerry.labels" . | nindent 4 }}
  {{- with .Values.service.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.service.type }}
  {{- if ne .Values.service.type "ClusterIP" }}
  externalTrafficPolicy: {{ .Values.service.externalTrafficPolicy }}
  {{- end }}
  {{- with .Values.service.loadBalancerSourceRanges }}
  loadBalancerSourceRanges: {{- toYaml . | nindent 4 }}
  {{- end }}
  selector: {{- include "skerry.pods" (list . "agent-gateway") | nindent 4 }}
  ports:
    {{- range $name, $port := .Values.service.ports }}
    - {name: {{ $name }}, port: {{ $port }}, targetPort: {{ $name }}}
    {{- end }}
{{- range $name, $_ := include "skerry.services" . | fromYaml }}
---
{{- /* Headless, since a caller talks to every replica. */}}
apiVersion: v1
kind: Service
metadata:
  name: {{ include "skerry.name" $ }}-{{ $name }}
  labels: {{- include "skerry.labels" $ | nindent 4 }}
spec:
  clusterIP: None
  {{- if eq $name "agent-gateway" }}
  {{- /* A gateway holds hosts before its Envoy is ready, and all the while that it drains. */}}
  publishNotReadyAddresses: true
  {{- end }}
  selector: {{- include "skerry.pods" (list $ $name) | nindent 4 }}
  ports:
    - {name: grpc, port: 7430, targetPort: grpc}
    {{- if eq $name "metering" }}
    - {name: job-metrics, port: 7432, targetPort: job-metrics}
    {{- end }}
{{- end }}
