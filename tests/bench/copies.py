"""Filling a server with finished runs in the image of a real one."""

import hashlib
import uuid


def id_of(*parts):
    """What `sql_id` gives for the same parts."""
    return str(uuid.UUID(hashlib.md5("-".join(map(str, parts)).encode()).hexdigest()))


def sql_id(kind, *numbers):
    return f"CAST(md5(concat_ws('-', '{kind}', {', '.join(numbers)})) AS uuid)"


def copy_rows(system, table, model, numbers, changed, each=1):
    """Copy the rows that `model` selects, once for each `n` in `numbers` and `k` up to `each`.

    `changed` has SQL for some of the columns, and None for those that are to get their default.
    """
    schema, name = table.split(".")
    names = system.sql(f"""
        SELECT column_name FROM information_schema.columns
        WHERE table_schema = '{schema}' AND table_name = '{name}'
    """)
    values = {name: value for (name,) in names if (value := changed.get(name, name))}
    system.sql(f"""
        INSERT INTO {table} ({", ".join(values)})
        SELECT {", ".join(map(str, values.values()))}
        FROM {table}, generate_series({numbers[0]}, {numbers[-1]}) n, generate_series(1, {each}) k
        WHERE {model}
    """)
