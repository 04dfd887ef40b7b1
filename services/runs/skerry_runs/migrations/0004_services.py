"""Services: their replicas, revisions and rollouts."""

from skerry_chassis.revisions import execute_script

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    execute_script("""
        ALTER TABLE runs
            ADD steered boolean NOT NULL DEFAULT false,
            ADD outcome text,
            ADD abort boolean NOT NULL DEFAULT false;

        ALTER TABLE revisions
            ADD create_time timestamptz NOT NULL DEFAULT now(),
            ADD user_name text NOT NULL DEFAULT '',
            ADD by_admin boolean NOT NULL DEFAULT false,
            ADD changed_keys text NOT NULL DEFAULT '',
            ADD failure text NOT NULL DEFAULT '';
        UPDATE revisions
            SET create_time = runs.create_time, user_name = runs.user_name, by_admin = runs.by_admin
            FROM runs WHERE runs.id = revisions.run_id;

        ALTER TABLE jobs
            ADD attempt_number integer NOT NULL DEFAULT 1,
            ADD wanted boolean NOT NULL DEFAULT true,
            ADD failures integer NOT NULL DEFAULT 0,
            ADD restart_time timestamptz;

        ALTER TABLE attempts
            ADD revision integer NOT NULL DEFAULT 1,
            ADD stop_reason text,
            ADD leave_time timestamptz,
            ADD port integer NOT NULL DEFAULT 0,
            ADD probe_version bigint NOT NULL DEFAULT 0,
            ADD packed_probes bytea NOT NULL DEFAULT '',
            ADD healthy boolean NOT NULL DEFAULT false,
            ADD first_healthy_time timestamptz,
            ADD routed boolean NOT NULL DEFAULT false,
            ADD drained boolean NOT NULL DEFAULT false,
            ADD by_admin boolean NOT NULL DEFAULT false,
            ADD model text NOT NULL DEFAULT '';
        UPDATE attempts SET by_admin = runs.by_admin
            FROM runs WHERE runs.id = attempts.run_id AND attempts.end_time IS NULL;
        CREATE INDEX attempts_on_host ON attempts (instance_id) WHERE end_time IS NULL;

        CREATE TABLE run_requests (
            project text,
            request_id text,
            run_id uuid NOT NULL,
            digest bytea NOT NULL,
            PRIMARY KEY (project, request_id)
        );

        CREATE TABLE services (
            run_id uuid PRIMARY KEY REFERENCES runs,
            desired integer NOT NULL,
            scale_time timestamptz,
            demand integer NOT NULL,
            scaling_metric integer NOT NULL,
            scaling_target double precision NOT NULL,
            latest_revision integer NOT NULL,
            fallback_revision integer,
            rollout text NOT NULL,
            best_count integer NOT NULL,
            awaited_since timestamptz,
            proven_time timestamptz,
            rollback_cause text NOT NULL,
            has_served boolean NOT NULL,
            ready_count integer NOT NULL,
            updated_count integer NOT NULL,
            has_model boolean NOT NULL,
            route_version bigint NOT NULL,
            route_digest bytea NOT NULL,
            route_problem text NOT NULL,
            rules_digest bytea NOT NULL,
            live_digest bytea NOT NULL
        );
    """)
