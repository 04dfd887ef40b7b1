# Serves other machines, with TLS. Put tls.crt and tls.key in ./tls, readable by user 10001.
#   PUBLIC_HOST=skerry.example.com docker compose -f compose.yml -f compose.tls.yml up --wait
services:
  runs:
    environment:
      SKERRY_SERVICES_URL: ${SERVICES_URL:-https://${PUBLIC_HOST}:${SERVICES_PORT:-7421}}

  agent-gateway:
    environment:
      SKERRY_SSH_ADDRESS: ${PUBLIC_HOST:?set it to the name in the certificate}:${SSH_PORT:-7422}
    ports: !override ["${SSH_PORT:-7422}:7422"]

  envoy-config:
    environment:
      SKERRY_ALLOW_PLAINTEXT: ""
      SKERRY_TLS_CERT_FILE: /etc/skerry/tls/tls.crt
      SKERRY_TLS_KEY_FILE: /etc/skerry/tls/tls.key
    volumes: ["./tls:/etc/skerry/tls:ro"]

  envoy:
    volumes: ["./tls:/etc/skerry/tls:ro"]
    ports: !override ["${API_PORT:-7420}:7420", "${SERVICES_PORT:-7421}:7421"]
