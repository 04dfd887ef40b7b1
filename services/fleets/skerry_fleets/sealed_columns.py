"""What this service stores encrypted, for a rotation of the key to rewrite."""

from skerry_chassis.resealing import SealedColumn
from skerry_fleets.tables import sealed

SEALED = (SealedColumn(sealed.c.data),)
