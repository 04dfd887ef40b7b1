"""Users, projects, signing keys and hosts."""

from skerry_chassis.revisions import create_chassis_tables, execute_script

revision = "0001"
down_revision = None


def upgrade() -> None:
    create_chassis_tables()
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
        CREATE TABLE hosts (instance_id uuid PRIMARY KEY, sealed_access bytea NOT NULL);
    """)
