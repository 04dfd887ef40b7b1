from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

from skerry import SkerryError
from skerry.common.v1.access_pb2 import ROLE_ADMIN, ROLE_UNSPECIFIED, ROLE_VIEWER
from skerry_gateway.identity.rules import MAX_TOKENS_PER_USER
from skerry_gateway.identity.tokens import ENDED_KEPT_PER_USER
from tests.access.team import ask_every_service, make_key, refused
from tests.support.system import unique_name
from tests.support.waiting import until


def test_a_token_works_at_once_and_ends_at_once(team):
    name, _ = team.user(ROLE_VIEWER)
    for _ in range(5):
        issued = team.admin.create_token(name)
        client = team.client(issued.token)
        assert ask_every_service(client) == {""}

        revoked = client.revoke_token(issued.record.id)

        assert ask_every_service(client) == {"TOKEN_REVOKED"}
    assert team.admin.revoke_token(issued.record.id) == revoked
    assert revoked.id not in [each.id for each in team.admin.list_tokens()]


def test_a_token_expires(team):
    client = team.client(team.admin.create_token(lifetime=timedelta(seconds=1)).token)

    until(lambda: ask_every_service(client) == {"TOKEN_EXPIRED"})


def test_a_name_that_is_used_again_inherits_nothing(team, tmp_path):
    name, former = team.user(ROLE_ADMIN)
    former.add_ssh_key(make_key(tmp_path)[1].read_text())
    assert ask_every_service(former) == {""}

    team.admin.delete_user(name)
    assert ask_every_service(former) == {"TOKEN_REVOKED"}
    team.admin.create_user(name)

    assert ask_every_service(former) == {"TOKEN_REVOKED"}
    assert [*team.admin.list_tokens(name), *team.admin.list_ssh_keys(name)] == []
    assert not team.client(team.admin.create_token(name).token).get_current_user().roles


def test_users_manage_only_their_own_tokens(team):
    (ann, _), (bob, client) = team.user(ROLE_VIEWER), team.user(ROLE_ADMIN)
    (hers,) = team.admin.list_tokens(ann)

    for name in (ann, "nobody"):
        with refused("PERMISSION_DENIED"):
            client.create_token(name)
        with refused("PERMISSION_DENIED"):
            list(client.list_tokens(name))
    with refused("TOKEN_NOT_FOUND"):
        client.revoke_token(hers.id)
    assert client.create_token().record.user == bob


def test_a_repeated_request_makes_nothing_new_and_no_token_is_stored(team):
    admin, name = team.admin, unique_name("again")
    assert admin.create_user(name, request_id="1") == admin.create_user(name, request_id="1")
    assert admin.create_project(name, "1") == admin.create_project(name, "1")
    assert admin.set_member(name, ROLE_VIEWER) == admin.set_member(name, ROLE_VIEWER)
    issued = admin.create_token(name, timedelta(days=1), "ci", "1")
    assert admin.create_token(name, timedelta(days=1), "ci", "1") == issued

    with refused("USER_EXISTS"):
        admin.create_user(name, admin=True, request_id="1")
    with refused("PROJECT_EXISTS"):
        admin.create_project(name)
    with refused("INVALID_FIELD"):
        admin.create_token(name, None, "ci", "1")
    stored = str(team.system.sql("SELECT * FROM gateway.tokens"))
    assert issued.record.id in stored
    assert issued.token.rpartition(".")[2] not in stored


def test_bad_requests_name_their_cause(team):
    admin = team.admin
    for text in ("Ann", "a", "a" * 42, "ann\n", "a\0b", "é" * 9000):
        for call in (admin.create_user, admin.create_project, admin.create_token):
            with refused("INVALID_FIELD"):
                call(text)
        for call in (admin.revoke_token, admin.delete_ssh_key, admin.add_ssh_key):
            with refused("INVALID_FIELD"):
                call(text)
        with refused("USER_NOT_FOUND"):
            admin.delete_user(text)
        with refused("USER_NOT_FOUND"):
            admin.set_member(text, ROLE_VIEWER)
        with refused("MEMBER_NOT_FOUND"):
            admin.remove_member(text)
    for lifetime in (timedelta(0), timedelta(days=-1), timedelta(days=3_000_000)):
        with refused("INVALID_FIELD"):
            admin.create_token(lifetime=lifetime)
    with refused("INVALID_FIELD"):
        admin.create_token(description="a\0b")
    for role in (ROLE_UNSPECIFIED, 99):
        with refused("INVALID_FIELD"):
            admin.set_member("admin", role)
    with refused("PROJECT_NOT_FOUND"):
        admin.set_member("admin", ROLE_VIEWER, "absent")


def test_tokens_are_bounded_under_a_race_and_lists_span_pages(team):
    names = [team.user()[0] for _ in range(2)]

    def issue(name):
        try:
            return team.admin.create_token(name).record.id
        except SkerryError as error:
            return error.reason

    with ThreadPoolExecutor(12) as pool:
        outcomes = list(pool.map(issue, names * (MAX_TOKENS_PER_USER + 2)))
        assert outcomes.count("LIMIT_REACHED") == 6
        listed = [each.id for each in team.admin.list_tokens() if each.user in names]
        assert len(listed) == len(set(listed)) == 2 * MAX_TOKENS_PER_USER

        list(pool.map(team.admin.revoke_token, [t.id for t in team.admin.list_tokens(names[0])]))
    team.admin.create_token(names[0])
    kept = team.system.sql(f"SELECT 1 FROM gateway.tokens WHERE user_name = '{names[0]}'")
    assert len(kept) == ENDED_KEPT_PER_USER + 1


def test_a_service_that_hung_through_a_change_honours_it(team):
    with team.system.frozen("runs"):
        token = team.admin.create_token().token

    assert ask_every_service(team.client(token)) == {""}


def test_a_change_just_after_the_gateway_was_killed_works_at_once(team):
    killed = team.system.kill("agent-gateway")

    _, client = team.user(ROLE_VIEWER, team.project())

    assert ask_every_service(client) == {""}
    team.system.until_replaced("agent-gateway", killed)


def test_the_last_admin_stays_and_up_lets_an_admin_back_in(team):
    system = team.system
    host_key = team.admin.get_ssh_access().host_key
    with refused("LAST_ADMIN"):
        team.admin.delete_user("admin")
    (own,) = [each for each in team.admin.list_tokens("admin") if not each.creator]
    _, member = team.user(ROLE_VIEWER)
    old = system.token

    team.admin.revoke_token(own.id)
    assert ask_every_service(team.admin) == {"TOKEN_REVOKED"}
    system.down()
    system.up()

    assert ask_every_service(team.admin) == {""}
    assert ask_every_service(team.client(old)) == {"TOKEN_REVOKED"}
    assert ask_every_service(team.client(member.token)) == {""}
    assert team.admin.get_ssh_access().host_key == host_key
