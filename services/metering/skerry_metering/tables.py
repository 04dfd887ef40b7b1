from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Date,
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

IS_LONG = "end_time - start_time > interval '24 hours'"
SUMS = (
    "cost_nanos",
    "estimated_nanos",
    "gpu_micros",
    "sampled_micros",
    "busy_micros",
    "idle_gpu_nanos",
)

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
    required("backend", Text),
    required("region", Text),
    required("instance", Text),
    required("gpu_model", Text),
    required("gpu_count", Integer),
    required("tags", Text),
    required("minimum_micros", BigInteger),
    required("step_micros", BigInteger),
    Index("spans_by_end", "project", "end_time", postgresql_where=text("end_time IS NOT NULL")),
    Index("spans_long", "project", "end_time", postgresql_where=text(IS_LONG)),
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

# The same by day in UTC, with what samples say of the GPUs.
project_days = Table(
    "project_days",
    metadata,
    Column("project", Text, primary_key=True),
    Column("day", Date, primary_key=True),
    Column("is_run", Boolean, primary_key=True),
    *(
        Column(name, Text, primary_key=True)
        for name in ("user_name", "fleet", "backend", "gpu_model")
    ),
    *(required(name, BigInteger) for name in SUMS),
)

run_days = Table(
    "run_days",
    metadata,
    Column("project", Text, primary_key=True),
    Column("day", Date, primary_key=True),
    Column("run_id", Id, primary_key=True),
    Column("tags_digest", LargeBinary, primary_key=True),
    required("run_name", Text),
    required("tags", Text),
    *(required(name, BigInteger) for name in SUMS),
)

budgets = Table(
    "budgets",
    metadata,
    Column("project", Text, primary_key=True),
    Column("name", Text, primary_key=True),
    required("packed_spec", LargeBinary),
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
