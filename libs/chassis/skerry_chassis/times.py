"""Between Python's times, always in UTC, and protobuf's."""

from datetime import UTC, datetime, timedelta

from google.protobuf.duration_pb2 import Duration
from google.protobuf.timestamp_pb2 import Timestamp


def utc_now() -> datetime:
    return datetime.now(UTC)


def to_timestamp(time: datetime | None) -> Timestamp | None:
    if time is None:
        return None
    return Timestamp(
        seconds=int(time.replace(microsecond=0).timestamp()), nanos=time.microsecond * 1000
    )


def from_timestamp(stamp: Timestamp) -> datetime:
    return datetime.fromtimestamp(stamp.seconds, UTC).replace(microsecond=stamp.nanos // 1000)


def to_duration(length: timedelta) -> Duration:
    duration = Duration()
    duration.FromTimedelta(length)
    return duration
