"""What a run needs in order to go to other hosts, and what it was given there."""

from skerry_chassis.revisions import execute_script

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    execute_script("""
        ALTER TABLE runs ADD by_admin boolean NOT NULL DEFAULT true;
        ALTER TABLE attempts
            ADD packed_grant bytea NOT NULL DEFAULT '',
            ADD working_dir text NOT NULL DEFAULT '';
    """)
