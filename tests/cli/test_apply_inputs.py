import json
import os

import pytest

from tests.support.system import unique_name

FROM_STDIN = ("apply", "-y", "-f", "-")
TASK = "type: task\ncommands: [echo hi]\n"


def project_with_data(shell) -> str:
    """A file in another folder than the current one, whose job prints an upload."""
    (shell.folder / "project").mkdir()
    (shell.folder / "project/data.txt").write_text(content := os.urandom(8).hex())
    text = "type: task\nfiles: [data.txt]\ncommands: [cat data.txt]\n"
    (shell.folder / "project/task.yml").write_text(text)
    return content


def test_overrides_replace_what_the_file_says(system, shell):
    name = unique_name()
    text = (
        "type: task\nname: other\nenv: [A=file, B=file, C]\nresources: {gpu: H100}\n"
        "commands: ['echo $A $B $C $D ${{ run.args }}']\n"
    )
    flags = ["--name", name, "--gpu", "0", "-e", "B=x=y", "-e", "C=flag", "-e", "D"]

    result = shell.run(*FROM_STDIN, *flags, "--", "-y", "--", "z", stdin=text, D="hunter2")

    assert (result.code, result.out) == (0, "file x=y flag hunter2 -y -- z\n")
    assert system.client.get_run(name).name == name
    assert "A, B, C, D" in result.err
    assert "hunter2" not in result.err


@pytest.mark.parametrize(
    ("args", "expected"),
    [
        (["--gpu", "4090"], "--gpu"),
        (["--name", "no spaces"], "--name"),
        (["-e", "NOT_SET_ANYWHERE"], "NOT_SET_ANYWHERE"),
        (["-e", b"A=hunter2\xff"], "UTF-8"),
        (["other.yml"], "go after `--`"),
    ],
)
def test_a_bad_override_exits_2(offline, args, expected):
    result = offline.run(*FROM_STDIN, *args, stdin=TASK)

    assert (result.code, result.out) == (2, "")
    assert expected in result.err
    assert "hunter2" not in result.err


def test_every_document_is_checked_before_the_server_is_needed(offline):
    documents = [
        TASK,
        TASK + "files: [absent.txt]\n",
        "type: fleet\nname: lab\nnodes: 1\nretry: true\n",
    ]

    result = offline.run(*FROM_STDIN, stdin="---\n".join(documents))

    assert result.code == 2
    assert [line.split()[1] for line in result.err.splitlines()] == ["<stdin>:6:", "<stdin>:11:"]


def test_paths_start_at_the_files_folder_and_content_is_sent_once(shell):
    content = project_with_data(shell)

    first = shell.run("apply", "-yf", "project/task.yml")
    second = shell.run("apply", "-yf", "project/task.yml")

    assert (first.out, second.out) == (content, content)
    assert "data.txt: uploaded" in first.err and "\r" not in first.err
    assert "data.txt: the server has it already" in second.err


def test_a_terminal_gets_a_bar_and_only_after_the_question(shell):
    project_with_data(shell)

    declined = shell.on_terminal("apply", "-df", "project/task.yml", typed="n\n")
    accepted = shell.on_terminal("apply", "-df", "project/task.yml", typed="y\n")

    assert (declined.code, accepted.code) == (1, 0)
    after_question = accepted.out.partition("Apply?")[2]
    assert "\rdata.txt [" in after_question
    assert "\rdata.txt: uploaded" in after_question


def test_a_missing_secret_exits_1(shell):
    result = shell.run(*FROM_STDIN, stdin=TASK + "env: ['A=${{ secrets.NEVER_SET }}']\n")

    assert result.code == 1
    assert "NEVER_SET" in result.err.splitlines()[-1]


def test_a_repos_credentials_are_not_shown(closed_address, shell):
    name = unique_name()
    repo = {"url": f"http://me:hunter2@{closed_address}/a.git", "branch": "dev", "path": "code"}

    applied = shell.run(*FROM_STDIN, "-d", stdin=f"{TASK}name: {name}\nrepos: {json.dumps(repo)}")
    got = shell.run("get", name)

    assert (applied.code, got.code) == (0, 0), applied.err + got.err
    for shown in (applied.err, got.out):
        assert f"{closed_address}/a.git (dev) -> code" in shown
        assert "hunter2" not in shown
