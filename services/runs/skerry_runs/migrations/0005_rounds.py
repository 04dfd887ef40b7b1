"""Retries, schedules, nodes, and logs that expire."""

from skerry_chassis.revisions import execute_script

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    execute_script("""
        ALTER TABLE runs ADD next_start_time timestamptz;

        ALTER TABLE attempts
            ADD at_gate boolean NOT NULL DEFAULT false,
            ADD released boolean NOT NULL DEFAULT false,
            ADD shunned_offer text NOT NULL DEFAULT '',
            ADD log_state text NOT NULL DEFAULT 'kept';
        CREATE INDEX attempts_with_logs ON attempts (log_state, end_time)
            WHERE end_time IS NOT NULL AND log_state <> 'removed';

        CREATE TABLE tallies (
            run_id uuid PRIMARY KEY REFERENCES runs,
            rounds integer NOT NULL,
            errors integer NOT NULL,
            streak integer NOT NULL,
            streak_time timestamptz,
            shunned_offer text NOT NULL
        );
    """)
