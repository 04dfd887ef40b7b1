"""Between Python's times, always in UTC, and protobuf's."""

from datetime import UTC, datetime, timedelta

from google.protobuf.duration_pb2 import Duration
from google.protobuf.timestamp_pb2 import Timestamp

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def utc_now() -> datetime:
    return datetime.now(UTC)


def timestamp_fields(time: datetime | None) -> dict[str, int] | None:
    """A message's constructor takes this in a third of the time that it takes a `Timestamp`."""
    if time is None:
        return None
    since = time - EPOCH
    return {"seconds": since.days * 86400 + since.seconds, "nanos": since.microseconds * 1000}


def to_timestamp(time: datetime | None) -> Timestamp | None:
    fields = timestamp_fields(time)
    return None if fields is None else Timestamp(**fields)


def from_timestamp(stamp: Timestamp) -> datetime:
    return EPOCH + timedelta(0, stamp.seconds, stamp.nanos // 1000)


def to_duration(length: timedelta) -> Duration:
    duration = Duration()
    duration.FromTimedelta(length)
    return duration
