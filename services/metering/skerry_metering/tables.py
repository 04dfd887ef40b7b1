from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    text,
)

from skerry_chassis.tables import Id, Time, required

metadata = MetaData()

spans = Table(
    "spans",
    metadata,
    Column("id", Id, primary_key=True),
    required("version", Integer),
    required("start_time", Time),
    Column("end_time", Time),
    required("end_estimated", Boolean),
    required("rate_nanos", BigInteger),
    required("share_ppb", BigInteger),
    required("project", Text),
    required("user_name", Text),
    required("fleet", Text),
    required("instance_id", Id),
    Column("run_id", Id),
    required("run_name", Text),
    Index("spans_open", "run_id", postgresql_where=text("end_time IS NULL")),
)

# The sum of each run's closed spans.
run_totals = Table(
    "run_totals",
    metadata,
    Column("run_id", Id, primary_key=True),
    required("project", Text),
    required("cost_nanos", BigInteger),
    required("micros", BigInteger),
)

samples = Table(
    "samples",
    metadata,
    Column("attempt_id", Id, primary_key=True),
    Column("time", Time, primary_key=True),
    required("packed_sample", LargeBinary),
    Index("samples_by_age", "time"),
)

# One row for each job, whose replica and node make its position.
latest_readings = Table(
    "latest_readings",
    metadata,
    Column("run_id", Id, primary_key=True),
    Column("position", Integer, primary_key=True),
    required("project", Text),
    required("attempt_id", Id),
    required("stale_time", Time),
    required("packed_reading", LargeBinary),
)
