# Old and new replicas call each other during an upgrade, and internal messages are stored. So an
# internal field may be renamed, or removed if its number is reserved, and a call must stay.
version: v2
modules:
  - path: proto
breaking:
  use:
    - WIRE
    - PACKAGE_NO_DELETE
    - PACKAGE_SERVICE_NO_DELETE
    - RPC_NO_DELETE
