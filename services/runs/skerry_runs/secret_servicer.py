"""The public SecretService."""

import grpc

from skerry.runs.v1 import secrets_pb2 as api
from skerry.runs.v1.secrets_pb2_grpc import SecretServiceServicer
from skerry_chassis.access import current_user
from skerry_chassis.errors import ApiError, invalid
from skerry_chassis.paging import Page
from skerry_chassis.times import to_timestamp, utc_now
from skerry_runs.secret_store import Secret, SecretStore
from skerry_spec.references import SECRET_NAME

MAX_VALUE_BYTES = 64 * 2**10


class SecretServicer(SecretServiceServicer):
    def __init__(self, secrets: SecretStore) -> None:
        self._secrets = secrets

    async def SetSecret(self, request: api.SetSecretRequest, context: object) -> api.Secret:
        _check_name(request.name)
        if not request.value:
            raise invalid("value", "is empty; to remove a secret, delete it")
        if len(request.value.encode()) > MAX_VALUE_BYTES:
            raise invalid("value", "is over the limit of 64 KiB; pass this much data in `files`")
        if "\0" in request.value:
            raise invalid("value", "has a NUL, which no process can be given; encode it as base64")
        secret = Secret(request.project, request.name, current_user.get().name, utc_now())
        await self._secrets.put(secret, request.value)
        return _show(secret)

    async def ListSecrets(
        self, request: api.ListSecretsRequest, context: object
    ) -> api.ListSecretsResponse:
        page = Page(request, "", request.project)
        found = await self._secrets.page(request.project, page.after, page.fetch)
        secrets, token = page.cut(found, lambda secret: secret.name)
        return api.ListSecretsResponse(secrets=map(_show, secrets), next_page_token=token)

    async def DeleteSecret(
        self, request: api.DeleteSecretRequest, context: object
    ) -> api.DeleteSecretResponse:
        _check_name(request.name)
        if not await self._secrets.delete(request.project, request.name):
            message = (
                f"Project {request.project} has no secret {request.name}. "
                "`skerry secret list` shows its secrets."
            )
            raise ApiError(grpc.StatusCode.NOT_FOUND, "SECRET_NOT_FOUND", message)
        return api.DeleteSecretResponse()


def _check_name(name: str) -> None:
    # The name is not quoted: `NAME=value` is an easy mistake to make.
    if not SECRET_NAME.fullmatch(name):
        raise invalid("name", "must be 1 to 200 ASCII letters, digits, underscores and dashes")


def _show(secret: Secret) -> api.Secret:
    return api.Secret(
        name=secret.name,
        project=secret.project,
        user=secret.user_name,
        update_time=to_timestamp(secret.update_time),
    )
