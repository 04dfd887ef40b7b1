"""What jobs have cost, attempts' deadlines, and budgets with their events."""

from skerry_chassis.revisions import execute_script

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    execute_script("""
        ALTER TABLE jobs ADD spent_nanos bigint NOT NULL DEFAULT 0;
        ALTER TABLE attempts
            ADD deadline timestamptz,
            ADD told_deadline timestamptz,
            ADD awaits_money boolean NOT NULL DEFAULT false,
            ADD funded_time timestamptz,
            ADD abort_time timestamptz;
        ALTER TABLE events ALTER run_id DROP NOT NULL, ALTER status DROP NOT NULL;

        CREATE TABLE verdicts (singleton boolean PRIMARY KEY, packed bytea NOT NULL);
        INSERT INTO verdicts VALUES (true, '');
    """)
