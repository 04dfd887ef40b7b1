"""Where the other hosts of a cluster reach a host."""

from skerry_chassis.revisions import execute_script

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    execute_script("ALTER TABLE instances ADD peer_network text NOT NULL DEFAULT ''")
