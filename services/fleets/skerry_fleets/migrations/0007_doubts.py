"""Allocations that a restored database cannot be sure of."""

from skerry_chassis.revisions import execute_script

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    execute_script("""
        CREATE TABLE doubts (allocation_id uuid PRIMARY KEY, since timestamptz NOT NULL);
    """)
