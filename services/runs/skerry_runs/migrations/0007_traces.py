"""Runs' places in their traces."""

from skerry_chassis.revisions import execute_script

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    execute_script("ALTER TABLE runs ADD trace text NOT NULL DEFAULT ''")
