"""Which transaction last changed each host, so that a pass reads only those that have changed."""

from skerry_chassis.revisions import execute_script

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    execute_script("""
        CREATE TABLE host_changes (instance_id uuid PRIMARY KEY, writer bigint NOT NULL);
        CREATE INDEX host_changes_by_writer ON host_changes (writer);
    """)
