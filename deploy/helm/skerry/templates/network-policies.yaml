{{- if .Values.networkPolicy.enabled }}
{{- $policy := .Values.networkPolicy }}
{{- $services := include "skerry.services" . | fromYaml }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "skerry.name" . }}-default-deny
  labels: {{- include "skerry.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "skerry.selector" . | nindent 6 }}
  policyTypes: [Ingress, Egress]
{{- range $name, $service := $services }}
{{- $isGateway := eq $name "agent-gateway" }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "skerry.name" $ }}-{{ $name }}
  labels: {{- include "skerry.labels" $ | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "skerry.pods" (list $ $name) | nindent 6 }}
  policyTypes: [Ingress, Egress]
  ingress:
    {{- range $caller, $its := $services }}
    {{- if or (has $name $its.calls) (eq $caller "agent-gateway") }}
    - from:
        - podSelector:
            matchLabels: {{- include "skerry.pods" (list $ $caller) | nindent 14 }}
      ports:
        - port: 7430
        {{- if and (eq $caller "agent-gateway") (eq $name "metering") }}
        - port: 7432
        {{- end }}
    {{- end }}
    {{- end }}
    {{- if $isGateway }}
    - ports: [{port: 7420}, {port: 7421}, {port: 7422}]
      {{- with $policy.clients }}
      from: {{- toYaml . | nindent 8 }}
      {{- end }}
    {{- end }}
    {{- with $policy.scrapers }}
    - ports: [{port: 7431}]
      from: {{- toYaml . | nindent 8 }}
    {{- end }}
  egress:
    {{- range ternary (keys $services | sortAlpha) $service.calls $isGateway }}
    - to:
        - podSelector:
            matchLabels: {{- include "skerry.pods" (list $ .) | nindent 14 }}
      ports:
        - port: 7430
        {{- if and $isGateway (eq . "metering") }}
        - port: 7432
        {{- end }}
    {{- end }}
    {{- $outside := concat $policy.egress.dns $policy.egress.database $policy.egress.extra }}
    {{- if $service.clouds }}
    {{- $outside = concat $outside $policy.egress.clouds }}
    {{- end }}
    {{- if and (eq $name "offers") $.Values.redis.secretName }}
    {{- $outside = concat $outside $policy.egress.redis }}
    {{- end }}
    {{- if $isGateway }}
    {{- $outside = concat $outside $policy.egress.hosts }}
    {{- end }}
    {{- with $outside }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
{{- end }}
{{- end }}
