"""Resources' IDs, which are UUIDs in their lowercase text form, and their names."""

import re
import uuid

_ID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_NAME = re.compile(r"[a-z][a-z0-9-]{1,40}")


def new_id() -> str:
    return str(uuid.uuid4())


def is_id(text: str) -> bool:
    return _ID.fullmatch(text) is not None


def is_name(text: str) -> bool:
    return _NAME.fullmatch(text) is not None
