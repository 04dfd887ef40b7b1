import json

from tests.access.team import make_key
from tests.support.system import unique_name


def test_an_admin_lets_someone_in_and_out_again(team, tmp_path):
    system, ann, lab = team.system, unique_name("ann"), unique_name("lab")
    assert system.json("user", "add", ann)["name"] == ann
    system.skerry("project", "create", lab)
    added = system.skerry("project", "add-member", lab, ann, "--role", "viewer")
    (token,) = system.skerry("token", "create", "--user", ann).stdout.decode().splitlines()
    brief = system.json("token", "create", "--user", ann, "--expires", "30d")

    def as_ann(*arguments, check=True):
        env = {"SKERRY_TOKEN": token, "SKERRY_PROJECT": lab}
        return system.skerry(*arguments, env=env, check=check)

    assert f"viewer of {lab}" in as_ann("user", "list").stdout.decode()
    assert as_ann("project", "list").stdout.decode().splitlines()[1].split()[:2] == [lab, "viewer"]
    assert ann in as_ann("project", "members").stdout.decode()
    assert brief["id"] in as_ann("token", "list").stdout.decode()
    elsewhere = system.skerry("ps", env={"SKERRY_TOKEN": token}, check=False)
    assert f"SKERRY_PROJECT={lab}" in elsewhere.stderr.decode()
    assert b"can set the secrets" not in added.stderr
    added = system.skerry("project", "add-member", "main", ann, "--role", "member")
    assert b"can set the secrets" in added.stderr
    denied = as_ann("user", "add", "friend", check=False)
    assert (denied.returncode, b"installation's admins" in denied.stderr) == (1, True)
    key = json.loads(as_ann("ssh-key", "add", make_key(tmp_path)[1], "--json").stdout)
    assert key["fingerprint"] in as_ann("ssh-key", "list").stdout.decode()
    as_ann("ssh-key", "delete", key["fingerprint"])
    assert system.json("token", "revoke", brief["id"])["revoke_time"]
    system.skerry("project", "remove-member", lab, ann)
    assert system.json("user", "delete", ann) == {}
    assert b"user was deleted" in as_ann("ps", check=False).stderr


def test_a_secret_in_the_wrong_place_is_not_repeated(team, tmp_path):
    private, _ = make_key(tmp_path)
    text, token = private.read_text(), team.system.token
    for arguments, secret in [
        (["ssh-key", "add", private], text.splitlines()[2]),
        (["ssh-key", "add", text], text.splitlines()[2]),
        (["ssh-key", "add", *text.split()], text.splitlines()[2]),
        (["token", "revoke", token], token[-40:]),
    ]:
        done = team.system.skerry(*arguments, check=False)

        assert done.returncode == 2
        assert secret.encode() not in done.stdout + done.stderr
