"""The chassis's tables. Catalogs and marks are not kept in PostgreSQL."""

from skerry_chassis.revisions import create_chassis_tables

revision = "0001"
down_revision = None


def upgrade() -> None:
    create_chassis_tables()
