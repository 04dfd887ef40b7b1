"""The checks that the calls of AccessService share, and their limits."""

import grpc
from sqlalchemy import select

from skerry_chassis.access import current_user, denied
from skerry_chassis.errors import ApiError, invalid, quoted
from skerry_chassis.ids import is_name
from skerry_chassis.transaction import Transaction
from skerry_gateway.identity.tables import users

# At all of these limits at once, the policy still fits in one message.
MAX_USERS = 1000
MAX_PROJECTS = 200
MAX_TOKENS_PER_USER = 50
MAX_KEYS_PER_USER = 50
MAX_REQUEST_ID = 128
# Where a list that shows the newest first begins.
NEWEST = 2**63 - 1


def check_name(field: str, name: str) -> None:
    if not is_name(name):
        rule = "2 to 41 lowercase letters, digits and dashes, starting with a letter"
        raise invalid(field, f"must be {rule}")


def check_line(field: str, text: str, limit: int) -> None:
    if len(text) > limit or not text.isprintable():
        raise invalid(field, f"must be one line of at most {limit} printable characters")


def check_room(count: int, limit: int, what: str, remedy: str) -> None:
    if count >= limit:
        message = f"There are {limit:,} {what} already, which is the limit. {remedy}"
        raise ApiError(grpc.StatusCode.FAILED_PRECONDITION, "LIMIT_REACHED", message)


def may_manage(owner: str) -> bool:
    caller = current_user.get()
    return caller.admin or caller.name == owner


def owner_named(name: str) -> str:
    """The user whose tokens or keys a call is about: the caller, unless an admin names another."""
    name = name or current_user.get().name
    check_name("user", name)
    if not may_manage(name):
        raise denied("Only the installation's admins manage other users' tokens and SSH keys.")
    return name


async def owner_listed(tx: Transaction, name: str) -> str:
    """The user whose tokens or keys a list shows, or "" for everybody's."""
    if not name and current_user.get().admin:
        return ""
    await require_user(tx, name := owner_named(name))
    return name


async def require_user(tx: Transaction, name: str) -> None:
    if not (is_name(name) and await tx.execute(select(users.c.name).where(users.c.name == name))):
        message = f"There is no user {quoted(name)}. An admin adds one with `skerry user add`."
        raise ApiError(grpc.StatusCode.NOT_FOUND, "USER_NOT_FOUND", message)
