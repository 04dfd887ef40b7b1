"""The methods of `Client` for users, projects, members, tokens, keys and the audit trail."""

import uuid
from collections.abc import Iterator
from datetime import timedelta

from skerry.calls import Calls
from skerry.common.v1.access_pb2 import Role
from skerry.common.v1.audit_pb2 import AuditEvent
from skerry.gateway.v1 import gateway_pb2 as api
from skerry.gateway.v1.gateway_pb2_grpc import AccessServiceStub as Stub


class AccessCalls(Calls):
    def get_current_user(self) -> api.User:
        request = api.GetCurrentUserRequest()
        return self._connection.call(lambda channel: Stub(channel).GetCurrentUser, request)

    def create_user(
        self, name: str, admin: bool = False, request_id: str | None = None
    ) -> api.User:
        request = api.CreateUserRequest(
            name=name, admin=admin, request_id=request_id or str(uuid.uuid4())
        )
        return self._connection.call(lambda channel: Stub(channel).CreateUser, request)

    def list_users(self) -> Iterator[api.User]:
        """Yield users by name. Only the installation's admins see others than themselves."""
        for page in self._pages(lambda channel: Stub(channel).ListUsers, api.ListUsersRequest()):
            yield from page.users

    def delete_user(self, name: str) -> None:
        """Delete a user with their tokens, SSH keys and memberships."""
        request = api.DeleteUserRequest(name=name)
        self._connection.call(lambda channel: Stub(channel).DeleteUser, request)

    def create_project(self, name: str, request_id: str | None = None) -> api.Project:
        request = api.CreateProjectRequest(name=name, request_id=request_id or str(uuid.uuid4()))
        return self._connection.call(lambda channel: Stub(channel).CreateProject, request)

    def list_projects(self) -> Iterator[api.Project]:
        """Yield by name the projects in which the caller has a role."""
        request = api.ListProjectsRequest()
        for page in self._pages(lambda channel: Stub(channel).ListProjects, request):
            yield from page.projects

    def set_member(self, user: str, role: Role.ValueType, project: str = "") -> api.Member:
        """Add a user to a project, by default the client's, or change their role in it."""
        request = api.SetMemberRequest(project=project or self.project, user=user, role=role)
        return self._connection.call(lambda channel: Stub(channel).SetMember, request)

    def list_members(self, project: str = "") -> Iterator[api.Member]:
        request = api.ListMembersRequest(project=project or self.project)
        for page in self._pages(lambda channel: Stub(channel).ListMembers, request):
            yield from page.members

    def remove_member(self, user: str, project: str = "") -> None:
        request = api.RemoveMemberRequest(project=project or self.project, user=user)
        self._connection.call(lambda channel: Stub(channel).RemoveMember, request)

    def create_token(
        self,
        user: str = "",
        lifetime: timedelta | None = None,
        description: str = "",
        request_id: str | None = None,
    ) -> api.CreateTokenResponse:
        """Issue a token, by default for the caller and until it is revoked."""
        request = api.CreateTokenRequest(
            user=user, description=description, request_id=request_id or str(uuid.uuid4())
        )
        if lifetime is not None:
            request.lifetime.FromTimedelta(lifetime)
        return self._connection.call(lambda channel: Stub(channel).CreateToken, request)

    def list_tokens(self, user: str = "") -> Iterator[api.Token]:
        """Yield the records of one user's tokens, or of all that the caller may see."""
        request = api.ListTokensRequest(user=user)
        for page in self._pages(lambda channel: Stub(channel).ListTokens, request):
            yield from page.tokens

    def revoke_token(self, token_id: str) -> api.Token:
        request = api.RevokeTokenRequest(id=token_id)
        return self._connection.call(lambda channel: Stub(channel).RevokeToken, request)

    def add_ssh_key(self, public_key: str, user: str = "") -> api.SshKey:
        """Register the line of a `.pub` file, by default for the caller. Safe to repeat."""
        request = api.AddSshKeyRequest(public_key=public_key, user=user)
        return self._connection.call(lambda channel: Stub(channel).AddSshKey, request)

    def list_ssh_keys(self, user: str = "") -> Iterator[api.SshKey]:
        """Yield one user's SSH keys, or all that the caller may see."""
        request = api.ListSshKeysRequest(user=user)
        for page in self._pages(lambda channel: Stub(channel).ListSshKeys, request):
            yield from page.ssh_keys

    def delete_ssh_key(self, fingerprint: str) -> None:
        request = api.DeleteSshKeyRequest(fingerprint=fingerprint)
        self._connection.call(lambda channel: Stub(channel).DeleteSshKey, request)

    def list_audit_events(self, project: str = "") -> Iterator[AuditEvent]:
        """Yield who changed what in a project, by default the client's, newest first."""
        request = api.ListAuditEventsRequest(project=project or self.project)
        for page in self._pages(lambda channel: Stub(channel).ListAuditEvents, request):
            yield from page.events

    def list_all_audit_events(self) -> Iterator[AuditEvent]:
        """Yield the whole installation's audit events, newest first."""
        request = api.ListAllAuditEventsRequest()
        for page in self._pages(lambda channel: Stub(channel).ListAllAuditEvents, request):
            yield from page.events

    def rotate_signing_key(self, request_id: str | None = None) -> api.SigningKey:
        """Make a key that signs all new tokens. Older tokens work until their key is retired."""
        request = api.RotateSigningKeyRequest(request_id=request_id or str(uuid.uuid4()))
        return self._connection.call(lambda channel: Stub(channel).RotateSigningKey, request)

    def list_signing_keys(self) -> list[api.SigningKey]:
        request = api.ListSigningKeysRequest()
        reply = self._connection.call(lambda channel: Stub(channel).ListSigningKeys, request)
        return list(reply.signing_keys)

    def retire_signing_key(self, key_id: str) -> api.RetireSigningKeyResponse:
        """End every token that the key has signed."""
        request = api.RetireSigningKeyRequest(id=key_id)
        return self._connection.call(lambda channel: Stub(channel).RetireSigningKey, request)

    def get_ssh_access(self) -> api.SshAccess:
        """Return the SSH front door's host key, and its address as this client can reach it."""
        request = api.GetSshAccessRequest()
        access = self._connection.call(lambda channel: Stub(channel).GetSshAccess, request)
        host, _, port = access.address.rpartition(":")
        if host in ("0.0.0.0", "[::]"):
            access.address = f"{self._connection.credentials.address.rpartition(':')[0]}:{port}"
        return access
