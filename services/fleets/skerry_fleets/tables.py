"""A table's columns are the fields of its class in `model`, in the same order."""

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    text,
)

from skerry_chassis.tables import Id, Named, Time, required
from skerry_fleets.model import AllocationPhase, InstancePhase

metadata = MetaData()

# Phases are written out, since the planner cannot match a parameter to a partial index.
LIVE = text("phase <> 'terminated'")
WAITING = text("phase = 'waiting'")
HOLDING = text("phase IN ('held', 'releasing')")

fleets = Table(
    "fleets",
    metadata,
    Column("id", Id, primary_key=True),
    required("project", Text),
    required("name", Text),
    required("user_name", Text),
    required("create_time", Time),
    required("deleting", Boolean),
    Column("delete_time", Time),
    Index(
        "fleets_name", "project", "name", unique=True, postgresql_where=text("delete_time IS NULL")
    ),
)

fleet_requests = Table(
    "fleet_requests",
    metadata,
    Column("project", Text, primary_key=True),
    Column("request_id", Text, primary_key=True),
    required("fleet_id", Id),
    required("digest", LargeBinary),
)

instances = Table(
    "instances",
    metadata,
    Column("id", Id, primary_key=True),
    required("fleet_id", Id, ForeignKey("fleets.id")),
    required("name", Text),
    required("phase", Named(InstancePhase)),
    required("since", Time),
    required("address", Text),
    required("hostname", Text),
    required("blocks", Integer),
    required("runtime", Integer),
    required("rate_nanos", BigInteger),
    required("access_digest", LargeBinary),
    required("access_version", Integer),
    required("reachable", Boolean),
    required("problem", Text),
    required("packed_facts", LargeBinary),
    required("has_had_engine", Boolean),
    Column("span_id", Id),
    Column("span_start", Time),
    Index("instances_live", "fleet_id", postgresql_where=LIVE),
    Index("instances_address", "address", unique=True, postgresql_where=LIVE),
    Index("instances_draining", "id", postgresql_where=text("phase = 'draining'")),
)

# A fleet's spec, or the way to an instance.
sealed = Table(
    "sealed", metadata, Column("owner_id", Id, primary_key=True), required("data", LargeBinary)
)

allocations = Table(
    "allocations",
    metadata,
    Column("id", Id, primary_key=True),
    required("phase", Named(AllocationPhase)),
    required("create_time", Time),
    required("packed_request", LargeBinary),
    required("waiting_reason", Text),
    Column("instance_id", Id),
    required("packed_grant", LargeBinary),
    required("cpu_milli", BigInteger),
    required("memory_bytes", BigInteger),
    required("rate_nanos", BigInteger),
    required("share_ppb", BigInteger),
    Column("start_time", Time),
    Column("end_time", Time),
    required("end_estimated", Boolean),
    required("span_version", Integer),
    Index("allocations_waiting", "create_time", postgresql_where=WAITING),
    Index("allocations_holding", "instance_id", postgresql_where=HOLDING),
)

# The primary key is what keeps a GPU to one holder.
gpu_holds = Table(
    "gpu_holds",
    metadata,
    Column("instance_id", Id, primary_key=True),
    Column("gpu_id", Text, primary_key=True),
    required("allocation_id", Id),
    Index("gpu_holds_of_allocation", "allocation_id"),
)
