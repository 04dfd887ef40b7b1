"""Hosts."""

from skerry_chassis.revisions import create_chassis_tables, execute_script

revision = "0001"
down_revision = None


def upgrade() -> None:
    create_chassis_tables()
    execute_script("""
        CREATE TABLE hosts (instance_id uuid PRIMARY KEY, sealed_access bytea NOT NULL);
    """)
