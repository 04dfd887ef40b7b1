"""Fleets, instances and allocations."""

from skerry_chassis.revisions import create_chassis_tables, execute_script

revision = "0001"
down_revision = None


def upgrade() -> None:
    create_chassis_tables()
    execute_script("""
        CREATE TABLE fleets (
            id uuid PRIMARY KEY,
            project text NOT NULL,
            name text NOT NULL,
            user_name text NOT NULL,
            create_time timestamptz NOT NULL,
            delete_time timestamptz
        );
        CREATE UNIQUE INDEX fleets_name ON fleets (project, name) WHERE delete_time IS NULL;

        CREATE TABLE instances (
            id uuid PRIMARY KEY,
            fleet_id uuid NOT NULL REFERENCES fleets,
            name text NOT NULL,
            phase text NOT NULL,
            since timestamptz NOT NULL,
            rate_nanos bigint NOT NULL,
            span_id uuid NOT NULL,
            span_start timestamptz NOT NULL,
            message text NOT NULL,
            hostname text NOT NULL,
            cpu_arch integer NOT NULL,
            cpu_milli bigint NOT NULL,
            memory_bytes bigint NOT NULL
        );
        CREATE INDEX instances_live ON instances (fleet_id) WHERE phase <> 'terminated';

        CREATE TABLE allocations (
            id uuid PRIMARY KEY,
            phase text NOT NULL,
            create_time timestamptz NOT NULL,
            project text NOT NULL,
            user_name text NOT NULL,
            run_id uuid,
            run_name text NOT NULL,
            cpu_arch integer NOT NULL,
            cpu_milli bigint NOT NULL,
            memory_bytes bigint NOT NULL,
            waiting_reason text NOT NULL,
            instance_id uuid,
            fleet text NOT NULL,
            rate_nanos bigint NOT NULL,
            share_ppb bigint NOT NULL,
            start_time timestamptz,
            end_time timestamptz,
            span_version integer NOT NULL
        );
        CREATE INDEX allocations_waiting ON allocations (create_time) WHERE phase = 'waiting';
        CREATE INDEX allocations_held ON allocations (instance_id) WHERE phase = 'held';
    """)
