"""Spans and runs' totals."""

from skerry_chassis.revisions import create_chassis_tables, execute_script

revision = "0001"
down_revision = None


def upgrade() -> None:
    create_chassis_tables()
    execute_script("""
        CREATE TABLE spans (
            id uuid PRIMARY KEY,
            version integer NOT NULL,
            start_time timestamptz NOT NULL,
            end_time timestamptz,
            end_estimated boolean NOT NULL,
            rate_nanos bigint NOT NULL,
            share_ppb bigint NOT NULL,
            project text NOT NULL,
            user_name text NOT NULL,
            fleet text NOT NULL,
            instance_id uuid NOT NULL,
            run_id uuid,
            run_name text NOT NULL
        );
        CREATE INDEX spans_open ON spans (run_id) WHERE end_time IS NULL;
        CREATE TABLE run_totals (
            run_id uuid PRIMARY KEY,
            project text NOT NULL,
            cost_nanos bigint NOT NULL,
            micros bigint NOT NULL
        );
    """)
