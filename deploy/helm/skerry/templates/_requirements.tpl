{{/* Fails with all that is missing at once. */}}
{{- define "skerry.requirements" -}}
{{- $problems := list -}}
{{- with .Values -}}
{{- if not .image.repository -}}
{{- $problems = append $problems "image.repository: build deploy/Dockerfile, push the image, and name it here." -}}
{{- end -}}
{{- if not .publicHost -}}
{{- $problems = append $problems "publicHost: give the name by which users will reach Skerry, such as skerry.example.com." -}}
{{- end -}}
{{- if not .keys.secretName -}}
{{- $problems = append $problems "keys.secretName: name a Secret with the service-token and encryption-key that `skerry bootstrap keys DIR` writes." -}}
{{- end -}}
{{- if not .database.secretName -}}
{{- $problems = append $problems (printf "database.secretName: name a Secret whose `%s` is postgresql://user:password@host:5432/database." .database.secretKey) -}}
{{- end -}}
{{- if and .tls.enabled (not .tls.secretName) -}}
{{- $problems = append $problems "tls.secretName: name a Secret with tls.crt and tls.key. Or set tls.enabled=false, and tokens reach Envoy unencrypted." -}}
{{- end -}}
{{- if and .mtls.enabled (not .mtls.secretName) -}}
{{- $problems = append $problems "mtls.secretName: name a Secret with the files that `skerry bootstrap keys DIR` writes in DIR/mtls. Or set mtls.enabled=false, and secrets pass between pods unencrypted." -}}
{{- end -}}
{{- if and .config.text .config.secretName -}}
{{- $problems = append $problems "config.text: config.secretName is given too; keep one of them." -}}
{{- end -}}
{{- if and .podMonitor.enabled .networkPolicy.enabled (not .networkPolicy.scrapers) -}}
{{- $problems = append $problems "networkPolicy.scrapers: name Prometheus's pods, or the PodMonitor's scrapes are blocked." -}}
{{- end -}}
{{- end -}}
{{- if $problems -}}
{{- fail (printf "\n\nCorrect these values (docs/deploy.md has an example):\n  %s" (join "\n  " $problems)) -}}
{{- end -}}
{{- end -}}
