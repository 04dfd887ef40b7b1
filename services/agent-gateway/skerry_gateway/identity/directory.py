"""The calls about users, projects and members."""

import grpc
from sqlalchemy import delete, func, select
from sqlalchemy.dialects.postgresql import insert

from skerry.common.v1.access_pb2 import ROLE_ADMIN, ROLE_MEMBER, ROLE_VIEWER, Role
from skerry.gateway.v1 import gateway_pb2 as api
from skerry_chassis.access import current_user
from skerry_chassis.errors import ApiError, invalid, quoted
from skerry_chassis.ids import is_name
from skerry_chassis.paging import Page
from skerry_chassis.times import to_timestamp, utc_now
from skerry_gateway.identity import audit, rules
from skerry_gateway.identity.identities import Identities
from skerry_gateway.identity.tables import members, projects, users


class DirectoryCalls:
    _identities: Identities

    async def GetCurrentUser(self, request: api.GetCurrentUserRequest, context: object) -> api.User:
        return current_user.get()

    async def CreateUser(self, request: api.CreateUserRequest, context: object) -> api.User:
        name, request_id = request.name, request.request_id
        rules.check_name("name", name)
        rules.check_line("request_id", request_id, rules.MAX_REQUEST_ID)
        async with self._identities.change() as (tx, _):
            if found := await tx.execute(select(users).where(users.c.name == name)):
                ((_, admin, created, first_id),) = found
                if not request_id or (first_id, admin) != (request_id, request.admin):
                    raise _taken("user", name)
            else:
                ((count,),) = await tx.execute(select(func.count()).select_from(users))
                rules.check_room(count, rules.MAX_USERS, "users", "Delete one first.")
                created = utc_now()
                await tx.execute(
                    insert(users).values(
                        name=name, admin=request.admin, create_time=created, request_id=request_id
                    )
                )
                detail = "as an admin of the installation" if request.admin else ""
                await audit.note(tx, "", "user.create", name, detail)
            administered = await tx.execute(select(projects.c.name)) if request.admin else []
        roles = {project: ROLE_ADMIN for (project,) in administered}
        return api.User(
            name=name, admin=request.admin, roles=roles, create_time=to_timestamp(created)
        )

    async def ListUsers(
        self, request: api.ListUsersRequest, context: object
    ) -> api.ListUsersResponse:
        page = Page(request, "")
        everybody = (await self._identities.policy()).users
        seen = [
            user for user in everybody if user.name > page.after and rules.may_manage(user.name)
        ]
        shown, more = page.cut(seen, lambda user: user.name)
        return api.ListUsersResponse(users=shown, next_page_token=more)

    async def DeleteUser(
        self, request: api.DeleteUserRequest, context: object
    ) -> api.DeleteUserResponse:
        async with self._identities.change() as (tx, _):
            await rules.require_user(tx, request.name)
            theirs = select(members.c.project).where(members.c.user_name == request.name)
            for (project,) in await tx.execute(theirs):
                await audit.note(tx, project, "member.remove", request.name, "user deleted")
            await tx.execute(delete(users).where(users.c.name == request.name))
            if not await tx.execute(select(users.c.name).where(users.c.admin).limit(1)):
                message = (
                    f"{quoted(request.name)} is the installation's last admin. "
                    "First add another, with `skerry user add NAME --admin`."
                )
                raise ApiError(grpc.StatusCode.FAILED_PRECONDITION, "LAST_ADMIN", message)
            await audit.note(tx, "", "user.delete", request.name)
        return api.DeleteUserResponse()

    async def CreateProject(
        self, request: api.CreateProjectRequest, context: object
    ) -> api.Project:
        name, request_id = request.name, request.request_id
        rules.check_name("name", name)
        rules.check_line("request_id", request_id, rules.MAX_REQUEST_ID)
        async with self._identities.change() as (tx, _):
            if found := await tx.execute(select(projects).where(projects.c.name == name)):
                ((_, created, first_id),) = found
                if not request_id or first_id != request_id:
                    raise _taken("project", name)
            else:
                ((count,),) = await tx.execute(select(func.count()).select_from(projects))
                rules.check_room(count, rules.MAX_PROJECTS, "projects", "Use one of them.")
                created = utc_now()
                await tx.execute(
                    insert(projects).values(name=name, create_time=created, request_id=request_id)
                )
                await audit.note(tx, name, "project.create", name)
        return api.Project(name=name, role=ROLE_ADMIN, create_time=to_timestamp(created))

    async def ListProjects(
        self, request: api.ListProjectsRequest, context: object
    ) -> api.ListProjectsResponse:
        page, roles = Page(request, ""), current_user.get().roles
        rows = await self._identities.database.execute(select(projects))
        seen = [
            api.Project(name=name, role=roles[name], create_time=to_timestamp(created))
            for name, created, _ in sorted(map(tuple, rows))
            if name in roles and name > page.after
        ]
        shown, more = page.cut(seen, lambda project: project.name)
        return api.ListProjectsResponse(projects=shown, next_page_token=more)

    async def SetMember(self, request: api.SetMemberRequest, context: object) -> api.Member:
        if request.role not in (ROLE_VIEWER, ROLE_MEMBER, ROLE_ADMIN):
            raise invalid("role", "must be ROLE_VIEWER, ROLE_MEMBER or ROLE_ADMIN")
        row = insert(members).values(
            project=request.project,
            user_name=request.user,
            role=request.role,
            create_time=utc_now(),
        )
        upsert = row.on_conflict_do_update(
            index_elements=["project", "user_name"], set_={"role": row.excluded.role}
        )
        async with self._identities.change() as (tx, _):
            await rules.require_user(tx, request.user)
            ((joined,),) = await tx.execute(upsert.returning(members.c.create_time))
            role = Role.Name(request.role).removeprefix("ROLE_").lower()
            await audit.note(tx, request.project, "member.set", request.user, f"as {role}")
        return api.Member(
            project=request.project,
            user=request.user,
            role=request.role,
            create_time=to_timestamp(joined),
        )

    async def ListMembers(
        self, request: api.ListMembersRequest, context: object
    ) -> api.ListMembersResponse:
        page = Page(request, "", request.project)
        query = select(members).where(members.c.project == request.project)
        rows = await self._identities.database.execute(query)
        seen = [
            api.Member(project=project, user=user, role=role, create_time=to_timestamp(joined))
            for project, user, role, joined in sorted(map(tuple, rows))
            if user > page.after
        ]
        shown, more = page.cut(seen, lambda member: member.user)
        return api.ListMembersResponse(members=shown, next_page_token=more)

    async def RemoveMember(
        self, request: api.RemoveMemberRequest, context: object
    ) -> api.RemoveMemberResponse:
        removal = delete(members).where(
            members.c.project == request.project, members.c.user_name == request.user
        )
        async with self._identities.change() as (tx, _):
            if not (is_name(request.user) and await tx.execute(removal.returning(members.c.role))):
                message = (
                    f"{quoted(request.user)} is not a member of project {quoted(request.project)}. "
                    f"See `skerry project members {request.project}`."
                )
                raise ApiError(grpc.StatusCode.NOT_FOUND, "MEMBER_NOT_FOUND", message)
            await audit.note(tx, request.project, "member.remove", request.user)
        return api.RemoveMemberResponse()


def _taken(kind: str, name: str) -> ApiError:
    message = f"There is a {kind} {quoted(name)} already. Choose another name."
    return ApiError(grpc.StatusCode.ALREADY_EXISTS, f"{kind.upper()}_EXISTS", message)
