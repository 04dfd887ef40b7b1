"""Users, projects and signing keys."""

from skerry_chassis.revisions import execute_script

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    execute_script("""
        CREATE TABLE users (
            name text PRIMARY KEY,
            admin boolean NOT NULL,
            create_time timestamptz NOT NULL
        );
        CREATE TABLE projects (name text PRIMARY KEY, create_time timestamptz NOT NULL);
        CREATE TABLE signing_keys (
            id uuid PRIMARY KEY,
            public_key bytea NOT NULL,
            sealed_private_key bytea NOT NULL,
            create_time timestamptz NOT NULL
        );
    """)
