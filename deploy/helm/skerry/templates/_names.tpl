{{/* Short enough for the longest suffix to fit in a DNS label. */}}
{{- define "skerry.name" -}}
{{- $name := ternary .Release.Name (printf "%s-skerry" .Release.Name) (contains "skerry" .Release.Name) -}}
{{- if gt (len $name) 49 -}}
{{- $name = printf "%s-%s" (trunc 40 $name) (sha256sum $name | trunc 8) -}}
{{- end -}}
{{- $name -}}
{{- end -}}

{{- define "skerry.selector" -}}
app.kubernetes.io/name: skerry
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "skerry.labels" -}}
{{ include "skerry.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ .Chart.Name }}-{{ .Chart.Version }}
{{- end -}}

{{/* Takes the root and a service's name. */}}
{{- define "skerry.pods" -}}
{{ include "skerry.selector" (first .) }}
app.kubernetes.io/component: {{ last . }}
{{- end -}}

{{/* Takes the root and a service's name. The cluster's domain is left to the search path. */}}
{{- define "skerry.host" -}}
{{ include "skerry.name" (first .) }}-{{ last . }}.{{ (first .).Release.Namespace }}.svc
{{- end -}}

{{- define "skerry.image" -}}
{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end -}}

{{/*
Each service: its key in the values, the variable that holds its address, and whom it calls.
The gateway's pod also calls all the others, since Envoy is in it.
*/}}
{{- define "skerry.services" -}}
runs: {values: runs, variable: SKERRY_RUNS_ADDRESS, calls: [fleets, metering, agent-gateway]}
fleets: {values: fleets, variable: SKERRY_FLEETS_ADDRESS, calls: [offers, metering, agent-gateway], clouds: true}
offers: {values: offers, variable: SKERRY_OFFERS_ADDRESS, calls: [agent-gateway], clouds: true}
metering: {values: metering, variable: SKERRY_METERING_ADDRESS, calls: [agent-gateway]}
agent-gateway: {values: gateway, variable: SKERRY_GATEWAY_ADDRESS, calls: [agent-gateway]}
{{- end -}}
