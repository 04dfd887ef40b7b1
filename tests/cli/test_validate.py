import json
import os
import subprocess

from tests.cli.shell import SKERRY

TASK = "type: task\ncommands: [echo hi]\n"
SERVICE = "type: service\ncommands: [serve]\nport: 8000\n"
FLEET = "type: fleet\nname: lab\nnodes: 0..2\n"


def write(shell, **texts: str) -> list[str]:
    for name, text in texts.items():
        (shell.folder / f"{name}.yml").write_text(text)
    return [f"{name}.yml" for name in texts]


def json_objects(text: str) -> list[dict]:
    return json.loads("[" + text.replace("\n}\n{", "\n},{") + "]")


def test_a_good_file_passes_with_no_warning(offline):
    result = offline.run("validate", *write(offline, good=TASK), "-", stdin=TASK)

    assert (result.code, result.out, result.err) == (0, "good.yml: valid\n<stdin>: valid\n", "")


def test_every_error_of_every_file_is_shown(offline):
    files = write(offline, one=TASK + "gpu: H100\nmax_duration: soon\n", good=TASK)

    result = offline.run("validate", "absent.yml", *files)

    assert (result.code, result.out) == (2, "good.yml: valid\n")
    places = [line.split()[1] for line in result.err.splitlines()]
    assert places == ["absent.yml:", "one.yml:3:", "one.yml:4:"]


def test_a_closed_pipe_does_not_hide_a_bad_file(offline):
    files = write(offline, good=TASK, bad="type: tusk\n")
    reader, writer = os.pipe()
    os.close(reader)

    with open(writer) as closed:
        command = [*SKERRY, "validate", *files]
        done = subprocess.run(command, cwd=offline.folder, env=offline.env, stdout=closed)

    assert done.returncode == 2


def test_json_is_one_spec_for_each_document(offline):
    task = TASK + "env: {VERSION: 1.10}\nresources: {memory: 512..1024MB}\n"

    result = offline.run("validate", "--json", "-", stdin=f"{task}---\n{FLEET}")

    run, fleet = json_objects(result.out)
    assert run["env"] == {"VERSION": "1.10"}
    assert run["resources"]["memory"] == {"min_gb": 0.5, "max_gb": 1}
    assert (fleet["name"], fleet["nodes"]["max"]) == ("lab", 2)


def test_what_apply_would_refuse_is_a_warning(offline):
    files = write(
        offline,
        service=SERVICE + "schedule: {cron: '@daily'}\n",
        task=TASK + "files: [absent.txt]\n",
    )

    result = offline.run("validate", *files)

    assert result.code == 0
    service, task = result.err.splitlines()
    assert (
        service.startswith("Warning: service.yml:") and "schedule: `apply` would refuse" in service
    )
    assert task.startswith("Warning: task.yml:3: files") and "absent.txt" in task


def test_a_files_own_warnings_are_shown(offline):
    result = offline.run("validate", "-", stdin=TASK + "env: [DATA=$HOME/data]\n")

    assert result.code == 0
    assert result.err.startswith("Warning: <stdin>:3: env.DATA")
