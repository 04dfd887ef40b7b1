"""A table's columns are the fields of its class in `model`, in the same order."""

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Double,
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
from skerry_chassis.verdicts import verdicts_table
from skerry_fleets.model import AllocationPhase, InstancePhase

metadata = MetaData()

# Phases are written out, since the planner cannot match a parameter to a partial index.
LIVE = text("phase <> 'terminated'")
LIVE_AND_OWN = text("phase <> 'terminated' AND packed_offer = ''")
WAITING = text("phase = 'waiting'")
HOLDING = text("phase IN ('held', 'releasing')")
HOLDING_PORT = text("phase IN ('held', 'releasing') AND port > 0")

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
    required("packed_template", LargeBinary),
    required("min_nodes", Integer),
    required("owed", Integer),
    required("message", Text),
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
    required("packed_offer", LargeBinary),
    required("packed_tags", Text),
    Column("rented_for", Id),
    required("for_target", Boolean),
    Column("idle_seconds", Double),
    Column("idle_since", Time),
    Column("ask_time", Time),
    Column("answer_time", Time),
    required("ask_failure", Text),
    Column("absent_since", Time),
    required("farewell", Text),
    required("peer_network", Text),
    Index("instances_live", "fleet_id", postgresql_where=LIVE),
    Index("instances_rented_for", "rented_for"),
    # A provider may give a machine the address of one that we have yet to see go.
    Index("instances_address", "address", unique=True, postgresql_where=LIVE_AND_OWN),
)

# Its ID tags the machines that it rents, and owns their SSH key in `sealed`.
installation = Table(
    "installation", metadata, Column("singleton", Boolean, primary_key=True), required("id", Id)
)

# Machines that have the installation's tag and no live record.
orphans = Table(
    "orphans",
    metadata,
    Column("backend", Text, primary_key=True),
    Column("machine_id", Text, primary_key=True),
    required("since", Time),
)

# How calls to each backend have gone. A row is written only when that changes.
backend_health = Table(
    "backend_health",
    metadata,
    Column("backend", Text, primary_key=True),
    Column("listing_error", Text),  # Null until it has been listed.
    required("denial", Text),
    required("last_error", Text),
    Column("last_error_time", Time),
)

# A fleet's spec, the way to an instance, or the installation's SSH key.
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
    required("port", Integer),
    required("spread_key", Text),
    Index("allocations_port", "instance_id", "port", unique=True, postgresql_where=HOLDING_PORT),
    Index("allocations_spread", "spread_key", postgresql_where=HOLDING),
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

# The transaction that last changed an instance, or what is held on it.
host_changes = Table(
    "host_changes",
    metadata,
    Column("instance_id", Id, primary_key=True),
    required("writer", BigInteger),
    Index("host_changes_by_writer", "writer"),
)

# Allocations that were held when a backup was made, and that no host has vouched for since it
# was restored. One that is lost is charged until `since`.
doubts = Table(
    "doubts", metadata, Column("allocation_id", Id, primary_key=True), required("since", Time)
)

verdicts = verdicts_table(metadata)
