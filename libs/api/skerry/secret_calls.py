"""The methods of `Client` for secrets."""

from collections.abc import Iterator

from skerry.calls import Calls
from skerry.runs.v1 import secrets_pb2
from skerry.runs.v1.secrets_pb2_grpc import SecretServiceStub


class SecretCalls(Calls):
    def set_secret(self, name: str, value: str) -> secrets_pb2.Secret:
        """Create a secret or replace its value."""
        request = secrets_pb2.SetSecretRequest(project=self.project, name=name, value=value)
        return self._connection.call(lambda channel: SecretServiceStub(channel).SetSecret, request)

    def list_secrets(self) -> Iterator[secrets_pb2.Secret]:
        """Yield the project's secrets by name, without their values."""
        request = secrets_pb2.ListSecretsRequest(project=self.project)
        for page in self._pages(lambda channel: SecretServiceStub(channel).ListSecrets, request):
            yield from page.secrets

    def delete_secret(self, name: str) -> None:
        request = secrets_pb2.DeleteSecretRequest(project=self.project, name=name)
        self._connection.call(lambda channel: SecretServiceStub(channel).DeleteSecret, request)
