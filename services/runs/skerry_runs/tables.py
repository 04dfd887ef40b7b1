"""A table's columns begin with the fields of its class in `model`, in the same order."""

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Double,
    ForeignKey,
    Identity,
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
from skerry_runs.model import LogState, Reason, Rollout, Status

metadata = MetaData()

_ACTIVE = text("finish_time IS NULL")
_HAS_ENDED_WITH_LOG = text("end_time IS NOT NULL AND log_state <> 'removed'")

runs = Table(
    "runs",
    metadata,
    Column("id", Id, primary_key=True),
    required("project", Text),
    required("name", Text),
    required("user_name", Text),
    required("type", Integer),
    required("revision", Integer),
    required("create_time", Time),
    required("status", Named(Status)),
    required("message", Text),
    Column("finish_time", Time),
    required("by_admin", Boolean),
    required("steered", Boolean),
    Column("outcome", Named(Status)),
    required("abort", Boolean),
    Column("next_start_time", Time),
    required("trace", Text),
    required("position", BigInteger, Identity()),
    Column("request_id", Text),
    required("request_digest", LargeBinary),
    Index("runs_newest", "project", "position"),
    Index("runs_newest_active", "project", "position", postgresql_where=_ACTIVE),
    Index("runs_name", "project", "name", "position"),
    Index("runs_active_name", "project", "name", unique=True, postgresql_where=_ACTIVE),
    Index("runs_request", "project", "request_id", unique=True),
)

revisions = Table(
    "revisions",
    metadata,
    Column("run_id", Id, ForeignKey("runs.id"), primary_key=True),
    Column("revision", Integer, primary_key=True),
    required("create_time", Time),
    required("user_name", Text),
    required("by_admin", Boolean),
    required("changed_keys", Text),
    required("failure", Text),
    required("sealed_spec", LargeBinary),
)

# The calls that changed a run. The one that made it is in its own row.
run_requests = Table(
    "run_requests",
    metadata,
    Column("project", Text, primary_key=True),
    Column("request_id", Text, primary_key=True),
    required("run_id", Id),
    required("digest", LargeBinary),
)

services = Table(
    "services",
    metadata,
    Column("run_id", Id, ForeignKey("runs.id"), primary_key=True),
    required("desired", Integer),
    Column("scale_time", Time),
    required("demand", Integer),
    required("scaling_metric", Integer),
    required("scaling_target", Double),
    required("latest_revision", Integer),
    Column("fallback_revision", Integer),
    required("rollout", Named(Rollout)),
    required("best_count", Integer),
    Column("awaited_since", Time),
    Column("proven_time", Time),
    required("rollback_cause", Text),
    required("has_served", Boolean),
    required("ready_count", Integer),
    required("updated_count", Integer),
    required("has_model", Boolean),
    required("route_version", BigInteger),
    required("route_digest", LargeBinary),
    required("route_problem", Text),
    required("rules_digest", LargeBinary),
    required("live_digest", LargeBinary),
)

tallies = Table(
    "tallies",
    metadata,
    Column("run_id", Id, ForeignKey("runs.id"), primary_key=True),
    required("rounds", Integer),
    required("errors", Integer),
    required("streak", Integer),
    Column("streak_time", Time),
    required("shunned_offer", Text),
)

jobs = Table(
    "jobs",
    metadata,
    Column("id", Id, primary_key=True),
    required("run_id", Id, ForeignKey("runs.id")),
    required("revision", Integer),
    required("replica", Integer),
    required("node", Integer),
    required("status", Named(Status)),
    required("attempt_number", Integer),
    required("wanted", Boolean),
    required("failures", Integer),
    Column("restart_time", Time),
    required("spent_nanos", BigInteger),
    Index("jobs_of_run", "run_id", "replica", "node"),
)

attempts = Table(
    "attempts",
    metadata,
    Column("id", Id, primary_key=True),
    required("job_id", Id, ForeignKey("jobs.id")),
    required("run_id", Id),
    required("number", Integer),
    required("create_time", Time),
    required("status", Named(Status)),
    required("message", Text),
    required("abort", Boolean),
    required("fleet", Text),
    required("instance", Text),
    Column("instance_id", Id),
    Column("start_time", Time),
    Column("process_start_time", Time),
    Column("end_time", Time),
    Column("reason", Named(Reason)),
    Column("exit_code", Integer),
    required("log_size", BigInteger),
    required("failure", Text),
    required("packed_grant", LargeBinary),
    required("working_dir", Text),
    required("revision", Integer),
    Column("stop_reason", Named(Reason)),
    Column("leave_time", Time),
    required("port", Integer),
    required("probe_version", BigInteger),
    required("packed_probes", LargeBinary),
    required("healthy", Boolean),
    Column("first_healthy_time", Time),
    required("routed", Boolean),
    required("drained", Boolean),
    required("at_gate", Boolean),
    required("released", Boolean),
    required("shunned_offer", Text),
    required("log_state", Named(LogState)),
    required("by_admin", Boolean),
    required("model", Text),
    Column("deadline", Time),
    Column("told_deadline", Time),
    required("awaits_money", Boolean),
    Column("funded_time", Time),
    Column("abort_time", Time),
    Index("attempts_with_logs", "log_state", "end_time", postgresql_where=_HAS_ENDED_WITH_LOG),
    Index("attempts_on_host", "instance_id", postgresql_where=text("end_time IS NULL")),
    Index("attempts_of_job", "job_id", "number", unique=True),
)

events = Table(
    "events",
    metadata,
    required("time", Time),
    required("project", Text),
    Column("run_id", Id),
    required("run_name", Text),
    Column("attempt_id", Id),
    Column("status", Named(Status)),
    required("message", Text),
    required("user_name", Text),
    Column("position", BigInteger, Identity(), primary_key=True),
    Index("events_of_project", "project", "position"),
    Index("events_of_run", "run_id", "position"),
)

# Keyed by where a chunk ends, so that one index range finds all that follows an offset.
log_chunks = Table(
    "log_chunks",
    metadata,
    Column("attempt_id", Id, primary_key=True),
    Column("end_offset", BigInteger, primary_key=True),
    required("start_offset", BigInteger),
    required("data", LargeBinary),
)

secrets = Table(
    "secrets",
    metadata,
    Column("project", Text, primary_key=True),
    Column("name", Text, primary_key=True),
    required("user_name", Text),
    required("update_time", Time),
    required("sealed_value", LargeBinary),
)

uploads = Table(
    "uploads",
    metadata,
    Column("id", Id, primary_key=True),
    required("project", Text),
    required("digest", Text),
    required("size_bytes", BigInteger),
    required("stored_bytes", BigInteger),
    required("ready", Boolean),
    required("use_time", Time),
    # With the size in it, a caller who states a wrong one does not block the right one.
    Index("uploads_content", "project", "digest", "size_bytes", unique=True),
)

upload_chunks = Table(
    "upload_chunks",
    metadata,
    Column("upload_id", Id, ForeignKey("uploads.id", ondelete="CASCADE"), primary_key=True),
    Column("end_offset", BigInteger, primary_key=True),
    required("sealed_data", LargeBinary),
)

upload_uses = Table(
    "upload_uses",
    metadata,
    Column("digest", Text, primary_key=True),
    Column("run_id", Id, primary_key=True),
)

verdicts = verdicts_table(metadata)
