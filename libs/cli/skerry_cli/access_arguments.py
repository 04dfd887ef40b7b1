"""The arguments of the commands about access."""

from skerry_cli.arguments import Name

USER = Name(lambda client: (user.name for user in client.list_users()))
PROJECT = Name(lambda client: (project.name for project in client.list_projects()))
TOKEN_ID = Name(lambda client: (token.id for token in client.list_tokens()))
FINGERPRINT = Name(lambda client: (key.fingerprint for key in client.list_ssh_keys()))
NEW_NAME = Name(lambda client: ())
