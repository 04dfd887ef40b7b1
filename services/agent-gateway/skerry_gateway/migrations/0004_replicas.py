"""The gateways that run as replicas, and what each one's Envoy has made of the routes."""

from skerry_chassis.revisions import execute_script

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    execute_script("""
        CREATE TABLE gateways (
            address text PRIMARY KEY,
            process_id uuid NOT NULL,
            renew_time timestamptz NOT NULL,
            phase text NOT NULL,
            has_envoy boolean NOT NULL
        );
        CREATE TABLE route_views (
            run_id uuid,
            address text,
            packed_view bytea NOT NULL,
            PRIMARY KEY (run_id, address)
        );
    """)
