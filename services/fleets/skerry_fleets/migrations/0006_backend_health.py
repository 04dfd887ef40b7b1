"""How calls to each backend have gone."""

from skerry_chassis.revisions import execute_script

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    execute_script("""
        CREATE TABLE backend_health (
            backend text PRIMARY KEY,
            listing_error text,
            denial text NOT NULL,
            last_error text NOT NULL,
            last_error_time timestamptz
        );
    """)
