{{- include "skerry.requirements" . }}
{{- range $name, $service := include "skerry.services" . | fromYaml }}
{{- $this := list $ $name }}
{{- $isGateway := eq $name "agent-gateway" }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "skerry.name" $ }}-{{ $name }}
  labels: {{- include "skerry.labels" $ | nindent 4 }}
spec:
  replicas: {{ (get $.Values $service.values).replicas }}
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  {{- /* Callers find a new pod before an old one goes, though DNS is cached. */}}
  minReadySeconds: 30
  progressDeadlineSeconds: 900
  selector:
    matchLabels: {{- include "skerry.pods" $this | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "skerry.pods" $this | fromYaml) $.Values.podLabels | toYaml | nindent 8 }}
      annotations:
        {{- merge (dict "checksum/config" (sha256sum $.Values.config.text)) $.Values.podAnnotations | toYaml | nindent 8 }}
    spec:
      serviceAccountName: {{ include "skerry.name" $ }}{{ if $service.clouds }}-clouds{{ end }}
      automountServiceAccountToken: false
      {{- /* Else each Service of this chart adds variables that start like Skerry's own. */}}
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ add (ternary $.Values.gateway.drainSeconds 0 $isGateway) 30 }}
      {{- /* The image's user. Envoy shares the gateway's sockets, and so its user. */}}
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      {{- if $isGateway }}
      initContainers:
        - {{ include "skerry.envoyConfigContainer" $ | indent 10 | trim }}
      {{- end }}
      containers:
        - {{ include "skerry.serviceContainer" $this | indent 10 | trim }}
        {{- if $isGateway }}
        - {{ include "skerry.envoyContainer" $ | indent 10 | trim }}
        {{- end }}
      volumes:
        - {name: work, emptyDir: {sizeLimit: 1Gi}}
        - {name: tmp, emptyDir: {sizeLimit: 256Mi}}
        {{- $secrets := dict "keys" $.Values.keys.secretName "config" $.Values.config.secretName }}
        {{- if $.Values.config.text }}
        {{- $_ := set $secrets "config" (printf "%s-config" (include "skerry.name" $)) }}
        {{- end }}
        {{- if $.Values.mtls.enabled }}
        {{- $_ := set $secrets "mtls" $.Values.mtls.secretName }}
        {{- end }}
        {{- if and $isGateway $.Values.tls.enabled }}
        {{- $_ := set $secrets "tls" $.Values.tls.secretName }}
        {{- end }}
        {{- if $service.clouds }}
        {{- $_ := set $secrets "cloud" $.Values.cloudCredentials.filesSecretName }}
        {{- end }}
        {{- range $volume, $secret := $secrets }}
        {{- if $secret }}
        - name: {{ $volume }}
          secret: {secretName: {{ $secret | quote }}, defaultMode: 0440}
        {{- end }}
        {{- end }}
        {{- with $.Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      topologySpreadConstraints:
        {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels: {{- include "skerry.pods" $this | nindent 14 }}
        {{- end }}
      {{- with $.Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ . | quote }}
        {{- end }}
      {{- end }}
      {{- range $key, $value := pick $.Values "nodeSelector" "tolerations" "affinity" "priorityClassName" }}
      {{- if $value }}
      {{- dict $key $value | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
{{- end }}
