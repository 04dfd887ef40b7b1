"""Fleets as templates, the machines that they rent, and the installation's identity."""

from skerry_chassis.revisions import execute_script

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    execute_script("""
        ALTER TABLE fleets
            ADD packed_template bytea NOT NULL DEFAULT '',
            ADD min_nodes integer NOT NULL DEFAULT 0,
            ADD owed integer NOT NULL DEFAULT 0,
            ADD message text NOT NULL DEFAULT '';

        ALTER TABLE instances
            ADD packed_offer bytea NOT NULL DEFAULT '',
            ADD packed_tags text NOT NULL DEFAULT '',
            ADD rented_for uuid,
            ADD for_target boolean NOT NULL DEFAULT false,
            ADD idle_seconds double precision,
            ADD idle_since timestamptz,
            ADD ask_time timestamptz,
            ADD answer_time timestamptz,
            ADD ask_failure text NOT NULL DEFAULT '',
            ADD absent_since timestamptz,
            ADD farewell text NOT NULL DEFAULT '';
        CREATE INDEX instances_rented_for ON instances (rented_for);
        DROP INDEX instances_draining;
        DROP INDEX instances_address;
        CREATE UNIQUE INDEX instances_address ON instances (address)
            WHERE phase <> 'terminated' AND packed_offer = '';

        CREATE TABLE installation (singleton boolean PRIMARY KEY, id uuid NOT NULL);
        INSERT INTO installation VALUES (true, gen_random_uuid());

        CREATE TABLE orphans (
            backend text,
            machine_id text,
            since timestamptz NOT NULL,
            PRIMARY KEY (backend, machine_id)
        );
    """)
