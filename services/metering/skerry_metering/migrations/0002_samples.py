"""What attempts use of their hosts."""

from skerry_chassis.revisions import execute_script

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    execute_script("""
        CREATE TABLE samples (
            attempt_id uuid,
            time timestamptz,
            packed_sample bytea NOT NULL,
            PRIMARY KEY (attempt_id, time)
        );
        CREATE INDEX samples_by_age ON samples (time);

        CREATE TABLE latest_readings (
            run_id uuid,
            position integer,
            project text NOT NULL,
            attempt_id uuid NOT NULL,
            stale_time timestamptz NOT NULL,
            packed_reading bytea NOT NULL,
            PRIMARY KEY (run_id, position)
        );
    """)
