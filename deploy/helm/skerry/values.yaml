# docs/deploy.md is the manual. The chart makes no key and no password, so no upgrade changes one.

image:
  # Required: where you pushed the image that deploy/Dockerfile builds.
  repository: ""
  # Default: the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# Required: the name by which users reach the Service below.
publicHost: ""
# The URL that users are shown for their services. Default: `services.url` in config.text, or
# else publicHost and the Service's port.
servicesUrl: ""

keys:
  # Required: a Secret with the `service-token` and `encryption-key` of `skerry bootstrap keys`.
  secretName: ""

database:
  # Required: a Secret with PostgreSQL's URL.
  secretName: ""
  secretKey: url

redis:
  # A Secret with Redis's URL. With none, each replica of offers keeps its prices and marks to itself.
  secretName: ""
  secretKey: url

# On the API's and the services' ports.
tls:
  enabled: true
  # A Secret with tls.crt and tls.key, for publicHost.
  secretName: ""

# Between services, and from Envoy to them.
mtls:
  enabled: true
  # A Secret with ca.crt, tls.crt and tls.key, for the DNS name `skerry-internal`.
  secretName: ""

# The server's config.yml. Give one of the two, or neither.
config:
  # Its text: --set-file config.text=config.yml
  text: ""
  # A Secret with config.yml, and any catalogs that it names.
  secretName: ""

# Only fleets and offers get these.
cloudCredentials:
  # A Secret of variables, such as AWS_ACCESS_KEY_ID or LAMBDA_API_KEY.
  envSecretName: ""
  # A Secret of files, which is mounted at /etc/skerry/cloud.
  filesSecretName: ""
  # For their ServiceAccount, to give it a role in a cloud.
  serviceAccountAnnotations: {}

# The way in, for the API, users' services and SSH.
service:
  type: ClusterIP
  annotations: {}
  loadBalancerSourceRanges: []
  # `Local` keeps callers' addresses, by which services' rate limits tell them apart.
  externalTrafficPolicy: Local
  ports: {api: 7420, services: 7421, ssh: 7422}

runs:
  replicas: 2
  resources: {requests: {cpu: 250m, memory: 256Mi}, limits: {memory: 1Gi}}
fleets:
  replicas: 2
  resources: {requests: {cpu: 250m, memory: 256Mi}, limits: {memory: 1Gi}}
offers:
  replicas: 2
  resources: {requests: {cpu: 100m, memory: 256Mi}, limits: {memory: 1Gi}}
metering:
  replicas: 2
  resources: {requests: {cpu: 100m, memory: 192Mi}, limits: {memory: 1Gi}}
gateway:
  replicas: 2
  resources: {requests: {cpu: 250m, memory: 384Mi}, limits: {memory: 2Gi}}
  # How long a pod serves on once it is told to stop. It must cover the time that the load
  # balancer takes to let go, and then the longest request that should not be cut.
  drainSeconds: 30

envoy:
  image: envoyproxy/envoy:distroless-v1.40.2
  concurrency: 1
  resources: {requests: {cpu: 250m, memory: 128Mi}, limits: {memory: 1Gi}}

# For all five services: SKERRY_LOG_LEVEL, SKERRY_TOKEN_RATE_LIMIT, OTEL_EXPORTER_OTLP_ENDPOINT...
extraEnv: []
extraVolumes: []
extraVolumeMounts: []

podAnnotations: {}
podLabels: {}
nodeSelector: {}
tolerations: []
affinity: {}
priorityClassName: ""

# Nothing gets in or out but Skerry's own calls and what is listed here.
networkPolicy:
  enabled: true
  # Peers that may reach the API, services and SSH. Empty means anyone.
  clients: []
  # Peers that may read /metrics, which needs no token. Empty means no one.
  scrapers: []
  # Each is a list of egress rules. One with no `to` allows its ports at any address.
  egress:
    # From all.
    dns:
      - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
    database:
      - ports: [{port: 5432}]
    extra: []
    # From offers.
    redis:
      - ports: [{port: 6379}]
    # From fleets and offers, to clouds' APIs and price catalogs.
    clouds:
      - ports: [{port: 443}]
    # From gateways, by SSH.
    hosts:
      - ports: [{port: 22}]

# For the Prometheus Operator.
podMonitor:
  enabled: false
  labels: {}
  interval: 30s
