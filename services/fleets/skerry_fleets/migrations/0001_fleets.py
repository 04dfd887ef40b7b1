"""Fleets, instances, allocations and the holders of GPUs."""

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
            deleting boolean NOT NULL,
            delete_time timestamptz
        );
        CREATE UNIQUE INDEX fleets_name ON fleets (project, name) WHERE delete_time IS NULL;

        CREATE TABLE fleet_requests (
            project text,
            request_id text,
            fleet_id uuid NOT NULL,
            digest bytea NOT NULL,
            PRIMARY KEY (project, request_id)
        );

        CREATE TABLE instances (
            id uuid PRIMARY KEY,
            fleet_id uuid NOT NULL REFERENCES fleets,
            name text NOT NULL,
            phase text NOT NULL,
            since timestamptz NOT NULL,
            address text NOT NULL,
            hostname text NOT NULL,
            blocks integer NOT NULL,
            runtime integer NOT NULL,
            rate_nanos bigint NOT NULL,
            access_digest bytea NOT NULL,
            access_version integer NOT NULL,
            reachable boolean NOT NULL,
            problem text NOT NULL,
            packed_facts bytea NOT NULL,
            has_had_engine boolean NOT NULL,
            span_id uuid,
            span_start timestamptz
        );
        CREATE INDEX instances_live ON instances (fleet_id) WHERE phase <> 'terminated';
        CREATE UNIQUE INDEX instances_address ON instances (address) WHERE phase <> 'terminated';
        CREATE INDEX instances_draining ON instances (id) WHERE phase = 'draining';

        CREATE TABLE sealed (owner_id uuid PRIMARY KEY, data bytea NOT NULL);

        CREATE TABLE allocations (
            id uuid PRIMARY KEY,
            phase text NOT NULL,
            create_time timestamptz NOT NULL,
            packed_request bytea NOT NULL,
            waiting_reason text NOT NULL,
            instance_id uuid,
            packed_grant bytea NOT NULL,
            cpu_milli bigint NOT NULL,
            memory_bytes bigint NOT NULL,
            rate_nanos bigint NOT NULL,
            share_ppb bigint NOT NULL,
            start_time timestamptz,
            end_time timestamptz,
            end_estimated boolean NOT NULL,
            span_version integer NOT NULL
        );
        CREATE INDEX allocations_waiting ON allocations (create_time) WHERE phase = 'waiting';
        CREATE INDEX allocations_holding ON allocations (instance_id)
            WHERE phase IN ('held', 'releasing');

        CREATE TABLE gpu_holds (
            instance_id uuid,
            gpu_id text,
            allocation_id uuid NOT NULL,
            PRIMARY KEY (instance_id, gpu_id)
        );
        CREATE INDEX gpu_holds_of_allocation ON gpu_holds (allocation_id);
    """)
