"""Column types, and the tables that the chassis keeps in every service's schema."""

from enum import StrEnum
from typing import Any

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    DateTime,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    TypeDecorator,
    Uuid,
)

Id = Uuid(as_uuid=False)
Time = DateTime(timezone=True)


class Named(TypeDecorator[Any]):
    """A `StrEnum`, stored as its text."""

    impl = Text
    cache_ok = True

    def __init__(self, enum: type[StrEnum]) -> None:
        super().__init__()
        self.enum = enum
        self.members = {member.value: member for member in enum}


def required(name: str, type_: Any, *arguments: Any) -> Column[Any]:
    return Column(name, type_, *arguments, nullable=False)


metadata = MetaData()

work = Table(
    "work",
    metadata,
    Column("queue", Text, primary_key=True),
    Column("key", Text, primary_key=True),
    # While a row is leased, this is when the lease runs out.
    required("due_at", Time),
    required("wakes", BigInteger),
    required("failures", Integer),
    Column("lease_token", Id),
    Column("payload", LargeBinary),
    # Migrations put its queue in the collation "C", so only a query that says so can use it.
    # Or the planner, which sees queues when they are empty, would walk a whole queue for one key.
    Index("work_due", "queue", "due_at"),
)

last_policy = Table(
    "last_policy",
    metadata,
    Column("singleton", Boolean, primary_key=True),
    required("policy", LargeBinary),
)
