from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    ForeignKey,
    Identity,
    Index,
    Integer,
    LargeBinary,
    Table,
    Text,
)

from skerry_chassis.tables import Id, Time, required
from skerry_gateway.tables import metadata


def _owner(primary_key: bool = False) -> Column[str]:
    """Nothing of a deleted user's is left for the next one of that name."""
    user = ForeignKey("users.name", ondelete="CASCADE")
    return Column("user_name", Text, user, nullable=False, primary_key=primary_key)


users = Table(
    "users",
    metadata,
    Column("name", Text, primary_key=True),
    required("admin", Boolean),
    required("create_time", Time),
    required("request_id", Text),
)

projects = Table(
    "projects",
    metadata,
    Column("name", Text, primary_key=True),
    required("create_time", Time),
    required("request_id", Text),
)

members = Table(
    "members",
    metadata,
    Column("project", Text, ForeignKey("projects.name", ondelete="CASCADE"), primary_key=True),
    _owner(primary_key=True),
    required("role", Integer),
    required("create_time", Time),
)

tokens = Table(
    "tokens",
    metadata,
    Column("id", Id, primary_key=True),
    _owner(),
    required("description", Text),
    required("creator", Text),
    required("request_id", Text),
    required("policy_version", BigInteger),
    required("create_time", Time),
    Column("expire_time", Time),
    Column("revoke_time", Time),
    required("key_id", Id),
    Index("tokens_of_user", "user_name"),
)

ssh_keys = Table(
    "ssh_keys",
    metadata,
    Column("fingerprint", Text, primary_key=True),
    _owner(),
    required("public_key", Text),
    required("comment", Text),
    required("policy_version", BigInteger),
    required("create_time", Time),
    Index("ssh_keys_of_user", "user_name"),
)

# The token that a key lasts as long as. A key with no row here lasts until it is deleted.
ssh_key_leases = Table(
    "ssh_key_leases",
    metadata,
    Column(
        "fingerprint",
        Text,
        ForeignKey("ssh_keys.fingerprint", ondelete="CASCADE"),
        primary_key=True,
    ),
    required("token_id", Id),
)

audit_events = Table(
    "audit_events",
    metadata,
    Column("id", Id, primary_key=True),
    required("time", Time),
    required("user_name", Text),
    required("token_id", Text),
    required("project", Text),
    required("action", Text),
    required("subject", Text),
    required("detail", Text),
    required("position", BigInteger, Identity()),
    Index("audit_events_newest", "position"),
    Index("audit_events_of_project", "project", "position"),
    Index("audit_events_of_user", "project", "user_name", "position"),
)

signing_keys = Table(
    "signing_keys",
    metadata,
    Column("id", Id, primary_key=True),
    required("public_key", LargeBinary),
    required("sealed_private_key", LargeBinary),
    required("create_time", Time),
    required("request_id", Text),
)

# One row. Every change of access locks it, so that counts and versions are exact.
installation = Table(
    "installation",
    metadata,
    Column("id", Id, primary_key=True),
    required("policy_version", BigInteger),
    required("sealed_host_key", LargeBinary),
)
