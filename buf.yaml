version: v2
modules:
  - path: proto
lint:
  use:
    - STANDARD
    - COMMENTS
  except:
    # Google's AIPs have Get and Apply return the resource itself.
    - RPC_REQUEST_RESPONSE_UNIQUE
    - RPC_RESPONSE_STANDARD_NAME
  ignore_only:
    # Internal streams share one acknowledgement message.
    RPC_REQUEST_STANDARD_NAME:
      - proto/skerry/fleets/v1/internal.proto
      - proto/skerry/gateway/v1/internal.proto
      - proto/skerry/gateway/v1/routes.proto
      - proto/skerry/metering/v1/internal.proto
# The public API may only grow. buf.wire.yaml guards the rest.
breaking:
  use:
    - FILE
  ignore:
    - proto/skerry/common/v1/internal.proto
    - proto/skerry/fleets/v1/internal.proto
    - proto/skerry/gateway/v1/internal.proto
    - proto/skerry/gateway/v1/routes.proto
    - proto/skerry/metering/v1/internal.proto
    - proto/skerry/offers/v1/internal.proto
