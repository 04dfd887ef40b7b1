"""Metering's last word on the budgets."""

from skerry_chassis.revisions import execute_script

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    execute_script("""
        CREATE TABLE verdicts (singleton boolean PRIMARY KEY, packed bytea NOT NULL);
        INSERT INTO verdicts VALUES (true, '');
    """)
