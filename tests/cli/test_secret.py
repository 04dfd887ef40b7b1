import json

import pytest

from tests.support.system import task, unique_name

PROMPT = "(not shown): "


@pytest.fixture
def name(system):
    name = unique_name("secret").replace("-", "_")
    yield name
    if name in [secret.name for secret in system.client.list_secrets()]:
        system.client.delete_secret(name)


def as_a_job_sees(system, name: str) -> bytes:
    spec = task('printf %s "$VALUE"', env={"VALUE": "${{ secrets." + name + " }}"})
    return system.log(system.run(spec))


def test_a_secret_is_set_listed_and_deleted(shell, name):
    stored = shell.run("secret", "set", name, "--json", stdin="hunter2\n")
    table = shell.run("secret", "list")
    listed = shell.run("secret", "list", "--json")
    deleted = shell.run("secret", "delete", name, "-y")
    again = shell.run("secret", "delete", name)

    assert json.loads(stored.out)["name"] == name
    assert name in [line.split()[0] for line in table.out.splitlines()]
    assert name in [secret["name"] for secret in json.loads(listed.out)["secrets"]]
    assert "hunter2" not in "".join(each.out + each.err for each in (stored, table, listed))
    assert (deleted.code, again.code) == (0, 1)


@pytest.mark.parametrize(
    ("given", "kept"),
    [
        (b" a\r\n\xc3\xa9 $(b)\n\n", b" a\r\n\xc3\xa9 $(b)\n"),
        (b"x" * 65536 + b"\r\n", b"x" * 65536),
    ],
    ids=["lines", "longest"],
)
def test_only_one_trailing_line_break_is_dropped(system, shell, name, given, kept):
    assert shell.run("secret", "set", name, stdin=given).code == 0
    assert as_a_job_sees(system, name) == kept


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (b"\n", "is empty"),
        (b"hunter2\xff", "not UTF-8"),
        (b"hunter2\0", "NUL"),
        (b"x" * 65536 + b"\r\nhunter2", "64 KiB"),
    ],
    ids=["empty", "binary", "nul", "long"],
)
def test_a_bad_value_is_refused_and_not_shown(shell, name, given, expected):
    result = shell.run("secret", "set", name, stdin=given)

    assert result.code == 2
    assert expected in result.err
    assert "hunter2" not in result.err


@pytest.mark.parametrize("args", [["KEY", "hunter2"], ["KEY=hunter2"], ["KEY", "--hunter2"]])
def test_a_value_as_an_argument_is_refused_and_not_shown(offline, args):
    result = offline.run("secret", "set", *args)

    assert (result.code, result.out) == (2, "")
    assert "process list" in result.err
    assert "hunter2" not in result.err


def test_a_terminal_does_not_show_what_is_typed(system, shell, name):
    result = shell.on_terminal("secret", "set", name, after=PROMPT, typed="hunter2\n")

    assert result.code == 0
    assert "hunter2" not in result.out
    assert as_a_job_sees(system, name) == b"hunter2"


@pytest.mark.parametrize(
    "pasted", ["BEGIN\nhunter2\nEND\n", "x" * 5000 + "\n"], ids=["key", "long"]
)
def test_a_paste_that_a_terminal_would_cut_short_is_refused(system, shell, name, pasted):
    result = shell.on_terminal("secret", "set", name, after=PROMPT, typed=pasted)

    assert result.code == 2
    assert "one short line" in result.out
    assert name not in [secret.name for secret in system.client.list_secrets()]
