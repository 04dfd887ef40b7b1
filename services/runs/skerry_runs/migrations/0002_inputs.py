"""Secrets and uploads."""

from skerry_chassis.revisions import execute_script

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    execute_script("""
        ALTER TABLE attempts ADD failure text NOT NULL DEFAULT '';

        CREATE TABLE secrets (
            project text,
            name text,
            user_name text NOT NULL,
            update_time timestamptz NOT NULL,
            sealed_value bytea NOT NULL,
            PRIMARY KEY (project, name)
        );

        CREATE TABLE uploads (
            id uuid PRIMARY KEY,
            project text NOT NULL,
            digest text NOT NULL,
            size_bytes bigint NOT NULL,
            stored_bytes bigint NOT NULL,
            ready boolean NOT NULL,
            use_time timestamptz NOT NULL
        );
        CREATE UNIQUE INDEX uploads_content ON uploads (project, digest, size_bytes);

        CREATE TABLE upload_chunks (
            upload_id uuid REFERENCES uploads ON DELETE CASCADE,
            end_offset bigint,
            sealed_data bytea NOT NULL,
            PRIMARY KEY (upload_id, end_offset)
        );
        ALTER TABLE upload_chunks ALTER sealed_data SET STORAGE EXTERNAL;

        CREATE TABLE upload_uses (digest text, run_id uuid, PRIMARY KEY (digest, run_id));
    """)
