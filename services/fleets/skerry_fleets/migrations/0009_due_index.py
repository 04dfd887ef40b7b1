"""An index of due work that no search by key can be drawn to."""

from skerry_chassis.revisions import collate_due_index

revision = "0009"
down_revision = "0008"


def upgrade() -> None:
    collate_due_index()
