"""Who is making the present call. Unset in a service's own work, and in internal calls."""

from contextvars import ContextVar

from skerry.gateway.v1.gateway_pb2 import User

current_user: ContextVar[User] = ContextVar("current_user")
current_token_id: ContextVar[str] = ContextVar("current_token_id")
