"""What this service stores encrypted, for a rotation of the key to rewrite."""

from skerry_chassis.resealing import SealedColumn
from skerry_runs.tables import revisions, secrets, upload_chunks

SEALED = (
    SealedColumn(revisions.c.sealed_spec, "{}/{}"),
    SealedColumn(secrets.c.sealed_value, "secret/{}/{}"),
    SealedColumn(upload_chunks.c.sealed_data, "{}/{}", rows_in_a_batch=8),
)
