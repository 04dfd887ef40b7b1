# A web server on the local fleet. Change GREETING and apply it again to see a rollout.
type: service
name: greeter
env:
  GREETING: Hello
port: auto
replicas: 2
commands:
  - echo "$GREETING from replica $SKERRY_REPLICA" > index.html
  - exec python3 -m http.server --bind 127.0.0.1 "$PORT"
probes:
  - {type: http, url: /, interval: 2s}
