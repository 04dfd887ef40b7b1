"""Each table's columns are the fields of its class in `model`, in the same order."""

from sqlalchemy import BigInteger, Column, ForeignKey, Index, Integer, MetaData, Table, Text, text

from skerry_chassis.tables import Id, Named, Time, required
from skerry_fleets.model import AllocationPhase, InstancePhase

metadata = MetaData()

fleets = Table(
    "fleets",
    metadata,
    Column("id", Id, primary_key=True),
    required("project", Text),
    required("name", Text),
    required("user_name", Text),
    required("create_time", Time),
    Column("delete_time", Time),
    Index(
        "fleets_name", "project", "name", unique=True, postgresql_where=text("delete_time IS NULL")
    ),
)

instances = Table(
    "instances",
    metadata,
    Column("id", Id, primary_key=True),
    required("fleet_id", Id, ForeignKey("fleets.id")),
    required("name", Text),
    required("phase", Named(InstancePhase)),
    required("since", Time),
    required("rate_nanos", BigInteger),
    required("span_id", Id),
    required("span_start", Time),
    required("message", Text),
    required("hostname", Text),
    required("cpu_arch", Integer),
    required("cpu_milli", BigInteger),
    required("memory_bytes", BigInteger),
    Index("instances_live", "fleet_id", postgresql_where=text("phase <> 'terminated'")),
)

allocations = Table(
    "allocations",
    metadata,
    Column("id", Id, primary_key=True),
    required("phase", Named(AllocationPhase)),
    required("create_time", Time),
    required("project", Text),
    required("user_name", Text),
    Column("run_id", Id),
    required("run_name", Text),
    required("cpu_arch", Integer),
    required("cpu_milli", BigInteger),
    required("memory_bytes", BigInteger),
    required("waiting_reason", Text),
    Column("instance_id", Id),
    required("fleet", Text),
    required("rate_nanos", BigInteger),
    required("share_ppb", BigInteger),
    Column("start_time", Time),
    Column("end_time", Time),
    required("span_version", Integer),
    Index("allocations_waiting", "create_time", postgresql_where=text("phase = 'waiting'")),
    Index("allocations_held", "instance_id", postgresql_where=text("phase = 'held'")),
)
