"""What Envoy's static configuration and the gateway's xDS server must agree on."""

from typing import Final

ROUTE_TABLE: Final = "services"
CLUSTER_PREFIX: Final = "service-"
COUNTED: Final = ("upstream_rq_total", "upstream_rq_active")

# The HTTP filters of the services' listener, in order.
SIGNATURE_FILTER: Final = "signature"
TOKEN_FILTER: Final = "token"
MEMBER_FILTER: Final = "member"
MODEL_FILTER: Final = "model"
LIMIT_FILTER: Final = "limit"

MODEL_METADATA: Final = "skerry"
MAX_MODEL_REQUEST_BYTES: Final = 32 << 20
MAX_REQUESTS: Final = 10_000
# What a gateway says when its Envoy asks whether it is ready.
READY_ANSWER: Final = b"!"
