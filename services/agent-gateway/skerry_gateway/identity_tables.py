from sqlalchemy import Boolean, Column, LargeBinary, Table, Text

from skerry_chassis.tables import Id, Time, required
from skerry_gateway.tables import metadata

users = Table(
    "users",
    metadata,
    Column("name", Text, primary_key=True),
    required("admin", Boolean),
    required("create_time", Time),
)

projects = Table(
    "projects",
    metadata,
    Column("name", Text, primary_key=True),
    required("create_time", Time),
)

signing_keys = Table(
    "signing_keys",
    metadata,
    Column("id", Id, primary_key=True),
    required("public_key", LargeBinary),
    required("sealed_private_key", LargeBinary),
    required("create_time", Time),
)
