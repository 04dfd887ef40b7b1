"""Users, projects, members, tokens, keys and the audit trail."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

from skerry.common.v1.access_pb2 import Role
from skerry.common.v1.audit_pb2 import AuditEvent
from skerry.gateway.v1.gateway_pb2 import Member, Project, SigningKey, SshKey, Token, User
from skerry_cli.output import Screen
from skerry_cli.views.layout import Cell, Row, table
from skerry_cli.views.values import ABSENT, local_time, word


def users_table(users: Sequence[User], screen: Screen) -> Iterator[str]:
    rows = [Row([each.name, local_time(each.create_time), _roles(each)]) for each in users]
    return table(["NAME", "ADDED", "ROLES"], rows, screen)


def projects_table(projects: Sequence[Project], screen: Screen) -> Iterator[str]:
    rows = [
        Row([each.name, word(Role, each.role), local_time(each.create_time)]) for each in projects
    ]
    return table(["NAME", "YOUR ROLE", "CREATED"], rows, screen)


def members_table(members: Sequence[Member], screen: Screen) -> Iterator[str]:
    rows = [
        Row([each.user, word(Role, each.role), local_time(each.create_time)]) for each in members
    ]
    return table(["USER", "ROLE", "JOINED"], rows, screen)


def tokens_table(tokens: Sequence[Token], screen: Screen) -> Iterator[str]:
    rows = [
        Row([each.id, each.user, local_time(each.create_time), _expiry(each), each.description])
        for each in tokens
    ]
    return table(["ID", "USER", "CREATED", "EXPIRES", "DESCRIPTION"], rows, screen)


def ssh_keys_table(keys: Sequence[SshKey], screen: Screen) -> Iterator[str]:
    rows = [
        Row(
            [
                key.fingerprint,
                key.user,
                local_time(key.create_time),
                key.token_id or ABSENT,
                key.comment,
            ]
        )
        for key in keys
    ]
    return table(["FINGERPRINT", "USER", "ADDED", "ENDS WITH TOKEN", "COMMENT"], rows, screen)


def signing_keys_table(keys: Sequence[SigningKey], screen: Screen) -> Iterator[str]:
    rows = [
        Row([key.id, local_time(key.create_time), str(key.token_count), _use(key)]) for key in keys
    ]
    return table(["ID", "CREATED", "TOKENS", "USE"], rows, screen)


def audit_table(
    events: Sequence[AuditEvent], screen: Screen, *, name_projects: bool
) -> Iterator[str]:
    rows = [
        Row(
            [
                local_time(each.time),
                *([each.project or ABSENT] if name_projects else []),
                each.user or "(the server)",
                each.action,
            ],
            f"{each.subject} ({each.detail})" if each.detail else each.subject,
        )
        for each in events
    ]
    return table(["TIME", *(["PROJECT"] if name_projects else []), "USER", "ACTION"], rows, screen)


def _use(key: SigningKey) -> str:
    return "signs new tokens" if key.current else "can be retired"


def _roles(user: User) -> str:
    if user.admin:
        return "admin of the installation"
    roles = sorted(user.roles.items())
    return ", ".join(f"{word(Role, role)} of {project}" for project, role in roles) or "none"


def _expiry(token: Token) -> Cell:
    if not token.HasField("expire_time"):
        return Cell("never")
    if token.expire_time.ToDatetime(UTC) <= datetime.now(UTC):
        return Cell("expired", "red")
    return Cell(local_time(token.expire_time))
