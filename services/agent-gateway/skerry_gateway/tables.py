from sqlalchemy import Column, LargeBinary, MetaData, Table

from skerry_chassis.tables import Id, required

metadata = MetaData()

hosts = Table(
    "hosts",
    metadata,
    Column("instance_id", Id, primary_key=True),
    required("sealed_access", LargeBinary),
)
