"""Services' routes."""

from skerry_chassis.revisions import execute_script

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    execute_script("CREATE TABLE routes (run_id uuid PRIMARY KEY, packed_route bytea NOT NULL)")
