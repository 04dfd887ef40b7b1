from sqlalchemy import Boolean, Column, ForeignKey, LargeBinary, MetaData, Table, Text

from skerry_chassis.tables import Id, Time, required

metadata = MetaData()

# One row. Hosts record it, so that two installations never share one.
host_owner = Table("host_owner", metadata, Column("id", Id, primary_key=True))

hosts = Table(
    "hosts",
    metadata,
    Column("instance_id", Id, primary_key=True),
    required("sealed_access", LargeBinary),
    required("stage", Text),
)

host_keys = Table(
    "host_keys",
    metadata,
    Column(
        "instance_id", Id, ForeignKey("hosts.instance_id", ondelete="CASCADE"), primary_key=True
    ),
    Column("server", Text, primary_key=True),
    required("public_key", LargeBinary),
)

routes = Table(
    "routes",
    metadata,
    Column("run_id", Id, primary_key=True),
    required("packed_route", LargeBinary),
)

# A row is a replica's lease.
gateways = Table(
    "gateways",
    metadata,
    Column("address", Text, primary_key=True),
    required("process_id", Id),
    required("renew_time", Time),
    required("phase", Text),
    required("has_envoy", Boolean),
)

route_views = Table(
    "route_views",
    metadata,
    Column("run_id", Id, primary_key=True),
    Column("address", Text, primary_key=True),
    required("packed_view", LargeBinary),
)
