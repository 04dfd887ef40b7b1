"""The ports that replicas hold, and what spreads them over hosts."""

from skerry_chassis.revisions import execute_script

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    execute_script("""
        ALTER TABLE allocations
            ADD port integer NOT NULL DEFAULT 0,
            ADD spread_key text NOT NULL DEFAULT '';
        CREATE UNIQUE INDEX allocations_port ON allocations (instance_id, port)
            WHERE phase IN ('held', 'releasing') AND port > 0;
        CREATE INDEX allocations_spread ON allocations (spread_key)
            WHERE phase IN ('held', 'releasing');
    """)
