{{- define "skerry.confinement" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end -}}

{{/* Takes the root and a service's name. */}}
{{- define "skerry.serviceContainer" -}}
{{- $root := first . }}
{{- $name := last . }}
{{- $values := $root.Values }}
{{- $services := include "skerry.services" $root | fromYaml }}
{{- $service := get $services $name -}}
name: {{ $name }}
image: {{ include "skerry.image" $root | quote }}
imagePullPolicy: {{ $values.image.pullPolicy }}
args: [serve, {{ $name }}]
env:
  - {name: SKERRY_LISTEN, value: "0.0.0.0:7430"}
  - {name: SKERRY_TELEMETRY_LISTEN, value: "0.0.0.0:7431"}
  - {name: SKERRY_RUN_DIR, value: /var/lib/skerry/run}
  - {name: SKERRY_SERVICE_TOKEN_FILE, value: /etc/skerry/keys/service-token}
  - {name: SKERRY_ENCRYPTION_KEY_FILE, value: /etc/skerry/keys/encryption-key}
  - name: SKERRY_DATABASE_URL
    valueFrom:
      secretKeyRef: {name: {{ $values.database.secretName | quote }}, key: {{ $values.database.secretKey | quote }}}
  {{- range $service.calls }}
  - {name: {{ (get $services .).variable }}, value: "{{ include "skerry.host" (list $root .) }}:7430"}
  {{- end }}
  {{- if $values.mtls.enabled }}
  - {name: SKERRY_MTLS_DIR, value: /etc/skerry/mtls}
  {{- else }}
  - {name: SKERRY_ALLOW_PLAINTEXT, value: "1"}
  {{- end }}
  {{- if or $values.config.text $values.config.secretName }}
  - {name: SKERRY_CONFIG, value: /etc/skerry/config/config.yml}
  {{- end }}
  {{- if eq $name "runs" }}
  {{- $configured := get ($values.config.text | fromYaml | default dict) "services" }}
  {{- if or $values.servicesUrl (not (and (kindIs "map" $configured) $configured.url)) }}
  {{- $scheme := ternary "https" "http" $values.tls.enabled }}
  - name: SKERRY_SERVICES_URL
    value: {{ $values.servicesUrl | default (printf "%s://%s:%v" $scheme $values.publicHost $values.service.ports.services) | quote }}
  {{- end }}
  {{- else if eq $name "offers" }}
  - name: SKERRY_REDIS_URL
    {{- if $values.redis.secretName }}
    valueFrom:
      secretKeyRef: {name: {{ $values.redis.secretName | quote }}, key: {{ $values.redis.secretKey | quote }}}
    {{- else }}
    value: "off"
    {{- end }}
  {{- else if eq $name "metering" }}
  - {name: SKERRY_JOB_METRICS_LISTEN, value: "0.0.0.0:7432"}
  {{- else if eq $name "agent-gateway" }}
  - name: POD_IP
    valueFrom: {fieldRef: {fieldPath: status.podIP}}
  - {name: SKERRY_ADVERTISE, value: "$(POD_IP):7430"}
  - {name: SKERRY_SSH_LISTEN, value: "0.0.0.0:7422"}
  - {name: SKERRY_SSH_ADDRESS, value: "{{ $values.publicHost }}:{{ $values.service.ports.ssh }}"}
  {{- end }}
  {{- with $values.extraEnv }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- if and $service.clouds $values.cloudCredentials.envSecretName }}
envFrom:
  - secretRef: {name: {{ $values.cloudCredentials.envSecretName | quote }}}
{{- end }}
ports:
  - {name: grpc, containerPort: 7430}
  - {name: telemetry, containerPort: 7431}
  {{- if eq $name "metering" }}
  - {name: job-metrics, containerPort: 7432}
  {{- else if eq $name "agent-gateway" }}
  - {name: ssh, containerPort: 7422}
  {{- end }}
{{- /* Migrations have ten minutes. A gateway has started once its Envoy has every route. */}}
startupProbe:
  httpGet: {port: telemetry, path: {{ ternary "/readyz" "/livez" (eq $name "agent-gateway") }}}
  periodSeconds: 2
  timeoutSeconds: 2
  failureThreshold: 300
livenessProbe:
  httpGet: {port: telemetry, path: /livez}
  timeoutSeconds: 5
  failureThreshold: 6
{{- if eq $name "agent-gateway" }}
{{- /*
It has no readiness probe: Envoy serves users' services through an outage of the database, so the
pod must stay in the load balancer.

Its ssh masters end with its container, so it outlasts Envoy. Meanwhile Envoy closes each
connection after its reply. If only this container is being restarted, Envoy is then told to go on.
*/}}
lifecycle:
  preStop:
    exec:
      command:
        - sh
        - -c
        - |
          cd "$SKERRY_RUN_DIR"
          tell_envoy() { curl -sS -m 2 -X POST --unix-socket envoy-admin.sock "http://envoy/$1"; }
          tell_envoy healthcheck/fail
          sleep {{ add $values.gateway.drainSeconds 2 }}
          tell_envoy healthcheck/ok || true
{{- else }}
readinessProbe:
  httpGet: {port: telemetry, path: /readyz}
  periodSeconds: 5
  timeoutSeconds: 5
{{- end }}
resources: {{- toYaml (get $values $service.values).resources | nindent 2 }}
{{ include "skerry.confinement" $root }}
volumeMounts:
  - {name: work, mountPath: /var/lib/skerry}
  - {name: tmp, mountPath: /tmp}
  - {name: keys, mountPath: /etc/skerry/keys, readOnly: true}
  {{- if $values.mtls.enabled }}
  - {name: mtls, mountPath: /etc/skerry/mtls, readOnly: true}
  {{- end }}
  {{- if or $values.config.text $values.config.secretName }}
  - {name: config, mountPath: /etc/skerry/config, readOnly: true}
  {{- end }}
  {{- if and $service.clouds $values.cloudCredentials.filesSecretName }}
  - {name: cloud, mountPath: /etc/skerry/cloud, readOnly: true}
  {{- end }}
  {{- with $values.extraVolumeMounts }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end -}}

{{/* Envoy faces the outside, and gets neither the keys nor the database's URL. */}}
{{- define "skerry.envoyMounts" -}}
volumeMounts:
  - {name: work, mountPath: /var/lib/skerry}
  {{- if .Values.tls.enabled }}
  - {name: tls, mountPath: /etc/skerry/tls, readOnly: true}
  {{- end }}
  {{- if .Values.mtls.enabled }}
  - {name: mtls, mountPath: /etc/skerry/mtls, readOnly: true}
  {{- end }}
{{- end -}}

{{- define "skerry.envoyConfigContainer" -}}
name: envoy-config
image: {{ include "skerry.image" . | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
args: [serve, envoy, --write-config]
env:
  - {name: SKERRY_RUN_DIR, value: /var/lib/skerry/run}
  - {name: SKERRY_API_LISTEN, value: "0.0.0.0:7420"}
  - {name: SKERRY_SERVICES_LISTEN, value: "0.0.0.0:7421"}
  {{- range $name, $service := omit (include "skerry.services" . | fromYaml) "agent-gateway" }}
  - {name: {{ $service.variable }}, value: "{{ include "skerry.host" (list $ $name) }}:7430"}
  {{- end }}
  {{- /* Its own gateway, since the gateways' name also lists those that are not ready. */}}
  - {name: SKERRY_GATEWAY_ADDRESS, value: "127.0.0.1:7430"}
  - {name: SKERRY_JOB_METRICS_ADDRESS, value: "{{ include "skerry.host" (list . "metering") }}:7432"}
  {{- if .Values.tls.enabled }}
  - {name: SKERRY_TLS_CERT_FILE, value: /etc/skerry/tls/tls.crt}
  - {name: SKERRY_TLS_KEY_FILE, value: /etc/skerry/tls/tls.key}
  {{- end }}
  {{- if .Values.mtls.enabled }}
  - {name: SKERRY_MTLS_DIR, value: /etc/skerry/mtls}
  {{- end }}
  {{- if not .Values.tls.enabled }}
  - {name: SKERRY_ALLOW_PLAINTEXT, value: "1"}
  {{- end }}
resources: {{- toYaml .Values.gateway.resources | nindent 2 }}
{{ include "skerry.confinement" . }}
{{ include "skerry.envoyMounts" . }}
{{- end -}}

{{- define "skerry.envoyContainer" -}}
name: envoy
image: {{ .Values.envoy.image | quote }}
command: [envoy]
args:
  - --config-path
  - envoy.json
  - --disable-hot-restart
  - --concurrency
  - {{ .Values.envoy.concurrency | quote }}
  - --log-level
  - warn
workingDir: /var/lib/skerry/run
ports:
  - {name: api, containerPort: 7420}
  - {name: services, containerPort: 7421}
readinessProbe:
  httpGet: {port: api, path: /readyz, scheme: {{ ternary "HTTPS" "HTTP" .Values.tls.enabled }}}
  periodSeconds: 2
  timeoutSeconds: 5
livenessProbe:
  httpGet: {port: api, path: /livez, scheme: {{ ternary "HTTPS" "HTTP" .Values.tls.enabled }}}
  timeoutSeconds: 5
  failureThreshold: 6
{{- /* Envoy exits at once on SIGTERM. */}}
lifecycle:
  preStop: {sleep: {seconds: {{ .Values.gateway.drainSeconds }}}}
resources: {{- toYaml .Values.envoy.resources | nindent 2 }}
{{ include "skerry.confinement" . }}
{{ include "skerry.envoyMounts" . }}
{{- end -}}
