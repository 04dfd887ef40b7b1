"""The installation's identity, hosts, and their pinned keys."""

from skerry_chassis.revisions import create_chassis_tables, execute_script

revision = "0001"
down_revision = None


def upgrade() -> None:
    create_chassis_tables()
    execute_script("""
        CREATE TABLE host_owner (id uuid PRIMARY KEY);
        INSERT INTO host_owner VALUES (gen_random_uuid());

        CREATE TABLE hosts (
            instance_id uuid PRIMARY KEY,
            sealed_access bytea NOT NULL,
            stage text NOT NULL
        );

        CREATE TABLE host_keys (
            instance_id uuid REFERENCES hosts ON DELETE CASCADE,
            server text,
            public_key bytea NOT NULL,
            PRIMARY KEY (instance_id, server)
        );
    """)
