"""Users, projects, members, tokens and keys."""

from skerry_chassis.revisions import execute_script

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    execute_script("""
        CREATE TABLE users (
            name text PRIMARY KEY,
            admin boolean NOT NULL,
            create_time timestamptz NOT NULL,
            request_id text NOT NULL
        );
        CREATE TABLE projects (
            name text PRIMARY KEY,
            create_time timestamptz NOT NULL,
            request_id text NOT NULL
        );
        CREATE TABLE members (
            project text REFERENCES projects (name) ON DELETE CASCADE,
            user_name text REFERENCES users (name) ON DELETE CASCADE,
            role integer NOT NULL,
            create_time timestamptz NOT NULL,
            PRIMARY KEY (project, user_name)
        );
        CREATE TABLE tokens (
            id uuid PRIMARY KEY,
            user_name text NOT NULL REFERENCES users (name) ON DELETE CASCADE,
            description text NOT NULL,
            creator text NOT NULL,
            request_id text NOT NULL,
            policy_version bigint NOT NULL,
            create_time timestamptz NOT NULL,
            expire_time timestamptz,
            revoke_time timestamptz
        );
        CREATE INDEX tokens_of_user ON tokens (user_name);
        CREATE TABLE ssh_keys (
            fingerprint text PRIMARY KEY,
            user_name text NOT NULL REFERENCES users (name) ON DELETE CASCADE,
            public_key text NOT NULL,
            comment text NOT NULL,
            policy_version bigint NOT NULL,
            create_time timestamptz NOT NULL
        );
        CREATE INDEX ssh_keys_of_user ON ssh_keys (user_name);
        CREATE TABLE signing_keys (
            id uuid PRIMARY KEY,
            public_key bytea NOT NULL,
            sealed_private_key bytea NOT NULL,
            create_time timestamptz NOT NULL
        );
        CREATE TABLE installation (
            id uuid PRIMARY KEY,
            policy_version bigint NOT NULL,
            sealed_host_key bytea NOT NULL
        );
    """)
