"""Spans' labels, totals by day, and budgets."""

from skerry_chassis.revisions import execute_script

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    execute_script("""
        ALTER TABLE spans
            ADD backend text NOT NULL DEFAULT '',
            ADD region text NOT NULL DEFAULT '',
            ADD instance text NOT NULL DEFAULT '',
            ADD gpu_model text NOT NULL DEFAULT '',
            ADD gpu_count integer NOT NULL DEFAULT 0,
            ADD tags text NOT NULL DEFAULT '',
            ADD minimum_micros bigint NOT NULL DEFAULT 0,
            ADD step_micros bigint NOT NULL DEFAULT 0;
        CREATE INDEX spans_by_end ON spans (project, end_time) WHERE end_time IS NOT NULL;
        CREATE INDEX spans_long ON spans (project, end_time)
            WHERE end_time - start_time > interval '24 hours';

        CREATE TABLE project_days (
            project text,
            day date,
            is_run boolean,
            user_name text,
            fleet text,
            backend text,
            gpu_model text,
            cost_nanos bigint NOT NULL DEFAULT 0,
            estimated_nanos bigint NOT NULL DEFAULT 0,
            gpu_micros bigint NOT NULL DEFAULT 0,
            sampled_micros bigint NOT NULL DEFAULT 0,
            busy_micros bigint NOT NULL DEFAULT 0,
            idle_gpu_nanos bigint NOT NULL DEFAULT 0,
            PRIMARY KEY (project, day, is_run, user_name, fleet, backend, gpu_model)
        ) WITH (fillfactor = 70);

        CREATE TABLE run_days (
            project text,
            day date,
            run_id uuid,
            tags_digest bytea,
            run_name text NOT NULL,
            tags text NOT NULL,
            cost_nanos bigint NOT NULL DEFAULT 0,
            estimated_nanos bigint NOT NULL DEFAULT 0,
            gpu_micros bigint NOT NULL DEFAULT 0,
            sampled_micros bigint NOT NULL DEFAULT 0,
            busy_micros bigint NOT NULL DEFAULT 0,
            idle_gpu_nanos bigint NOT NULL DEFAULT 0,
            PRIMARY KEY (project, day, run_id, tags_digest)
        );

        CREATE TABLE budgets (
            project text,
            name text,
            packed_spec bytea NOT NULL,
            PRIMARY KEY (project, name)
        );

        CREATE TEMPORARY TABLE slices ON COMMIT DROP AS
        SELECT spans.*, CAST(midnight AS date) AS day,
            div(per_second * extract(epoch FROM least(ends, midnight + '1 day') - starts), 3.6e12)
            - div(per_second * extract(epoch FROM greatest(starts, midnight) - starts), 3.6e12)
            AS cost
        FROM spans,
            timezone('UTC', start_time) AS starts,
            timezone('UTC', greatest(start_time, end_time)) AS ends,
            abs(CAST(rate_nanos AS numeric) * share_ppb) AS per_second,
            generate_series(date_trunc('day', starts), ends, '1 day') AS midnight
        WHERE end_time IS NOT NULL;

        INSERT INTO project_days
        SELECT project, day, run_id IS NOT NULL, user_name, fleet, '', '',
            sum(cost), sum(cost * CAST(end_estimated AS integer))
        FROM slices GROUP BY 1, 2, 3, 4, 5;

        INSERT INTO run_days
        SELECT project, day, run_id, CAST('' AS bytea), min(run_name), '',
            sum(cost), sum(cost * CAST(end_estimated AS integer))
        FROM slices WHERE run_id IS NOT NULL GROUP BY 1, 2, 3;
    """)
