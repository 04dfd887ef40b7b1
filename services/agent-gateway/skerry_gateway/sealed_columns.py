"""What this service stores encrypted, for a rotation of the key to rewrite."""

from skerry_chassis.resealing import SealedColumn
from skerry_gateway.identity.tables import installation, signing_keys
from skerry_gateway.tables import hosts

SEALED = (
    SealedColumn(hosts.c.sealed_access),
    SealedColumn(installation.c.sealed_host_key),
    SealedColumn(signing_keys.c.sealed_private_key),
)
