"""Steps for services' Alembic revisions. What a released revision uses here never changes."""

from alembic import op


def execute_script(script: str) -> None:
    for statement in script.split(";"):
        if statement.strip():
            op.execute(statement)


def create_chassis_tables() -> None:
    execute_script("""
        CREATE TABLE work (
            queue text,
            key text,
            due_at timestamptz NOT NULL,
            wakes bigint NOT NULL,
            failures integer NOT NULL,
            lease_token uuid,
            payload bytea,
            PRIMARY KEY (queue, key)
        );
        CREATE INDEX work_due ON work (queue, due_at);
        CREATE TABLE last_policy (singleton boolean PRIMARY KEY, policy bytea NOT NULL);
    """)
