"""The exceptions that this package expects its callers to show."""


class ServerError(Exception):
    """Something went wrong that the operator can put right. The message says how."""


class ConfigError(ServerError):
    """config.yml has mistakes, one to a line of the message."""
