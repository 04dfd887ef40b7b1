from skerry.common.v1.access_pb2 import ROLE_ADMIN, ROLE_MEMBER


def test_audit_shows_a_projects_admin_their_project_and_the_installations_admin_all(team):
    project = team.project()
    (name, lead), (_, member) = team.user(ROLE_ADMIN, project), team.user(ROLE_MEMBER, project)

    def audit(client, *arguments):
        env = {"SKERRY_TOKEN": client.token, "SKERRY_PROJECT": project}
        return team.system.skerry("audit", *arguments, env=env, check=False)

    lines = audit(lead).stdout.decode().splitlines()
    assert len(lines) == 4
    assert lines[2].split()[-5:] == ["admin", "member.set", name, "(as", "admin)"]
    assert (audit(lead, "--all").returncode, audit(member).returncode) == (1, 1)
    actions = {one["action"] for one in team.system.json("audit", "--all")["events"]}
    assert {"user.create", "token.create", "member.set"} <= actions
