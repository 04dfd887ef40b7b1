"""The one exception that this package expects its callers to show."""


class ServerError(Exception):
    """Something went wrong that the operator can put right. The message says how."""
